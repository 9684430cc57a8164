#ifndef TENSORD_FORMATS_WIRE_EXPLANATION_H_
#define TENSORD_FORMATS_WIRE_EXPLANATION_H_

#include "kernels/runtime/explanation.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// Writes about a megabyte at most, and says in the note what did not fit.
void WriteExplanation(const Explanation& explanation, v1::Explanation& message);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_EXPLANATION_H_
