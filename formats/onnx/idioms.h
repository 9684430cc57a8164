#ifndef TENSORD_FORMATS_ONNX_IDIOMS_H_
#define TENSORD_FORMATS_ONNX_IDIOMS_H_

#include <vector>

#include "formats/onnx/draft.h"

namespace tensord::onnx {

// Where the nodes spell out a softmax or its logarithm, as ONNX's own function bodies do, the last
// of them becomes that operator, which is faster and keeps small results from rounding to zero. The
// others stay, for whatever else reads them.
void RecogniseSoftmax(const Draft& draft, std::vector<GraphNode>& nodes);

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_IDIOMS_H_
