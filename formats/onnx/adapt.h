// The server's operators follow ONNX's newest definitions. This rewrites the nodes of older opsets.
#ifndef TENSORD_FORMATS_ONNX_ADAPT_H_
#define TENSORD_FORMATS_ONNX_ADAPT_H_

#include <vector>

#include "formats/onnx/draft.h"

namespace tensord::onnx {

inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 29;

// Appends nodes that do what `node` does in this opset of the default domain. What cannot be
// rewritten goes on the draft's list.
absl::Status Adapt(GraphNode node, int64_t opset, Draft& draft, std::vector<GraphNode>& nodes);

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_ADAPT_H_
