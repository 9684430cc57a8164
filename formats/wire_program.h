// Programs and their signatures, from and to messages.
#ifndef TENSORD_FORMATS_WIRE_PROGRAM_H_
#define TENSORD_FORMATS_WIRE_PROGRAM_H_

#include "formats/program_source.h"
#include "kernels/runtime/compile.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// Fills `source`, and charges it. A constant that has an input's name is that input's default.
absl::Status ReadProgram(v1::Graph message, const Registry& registry, const PlanOptions& options,
                         ProgramSource& source);

void WriteSpec(const ValueSpec& spec, v1::TensorInfo& message);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_PROGRAM_H_
