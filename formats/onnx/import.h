// From the bytes of an ONNX file to a graph of this server's operators.
#ifndef TENSORD_FORMATS_ONNX_IMPORT_H_
#define TENSORD_FORMATS_ONNX_IMPORT_H_

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"
#include "formats/input_file.h"
#include "formats/program_source.h"
#include "kernels/graph/registry.h"

namespace tensord::onnx {

// Protobuf can hold no more.
inline constexpr size_t kMaxFileBytes = (size_t{2} << 30) - 1;

// Initializers by name, and the resident tensor that stands for each.
using Weights = std::map<std::string, std::string, std::less<>>;

// Where a model on disk has its tensors.
struct Files {
  const InputFile& model;
  // Opens the file that external data names, if the model may read it. Valid until the next call.
  absl::FunctionRef<absl::StatusOr<const InputFile*>(std::string_view location)> open;
  // Asked before each tensor is read; a failure ends the import.
  absl::FunctionRef<absl::Status()> go_on;
};

// Fills `source`, and charges it for all the memory that this takes. Fails with BAD_MODEL if the
// file is not sound, and with UNSUPPORTED_MODEL and a list of all that the server lacks for it.
absl::Status Import(const absl::Cord& file, const Weights& weights, const Registry& registry,
                    int64_t max_nodes, ProgramSource& source);
// The same from disk, with external data. Large tensors are read straight into their buffers.
absl::Status Import(const Files& files, const Registry& registry, int64_t max_nodes,
                    ProgramSource& source);

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_IMPORT_H_
