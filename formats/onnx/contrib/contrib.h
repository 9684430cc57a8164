// ONNX Runtime's own operators, which its optimisers and quantisers write into models. Each becomes
// nodes of the server's operators, so that their weights are packed and fused like any others.
#ifndef TENSORD_FORMATS_ONNX_CONTRIB_CONTRIB_H_
#define TENSORD_FORMATS_ONNX_CONTRIB_CONTRIB_H_

#include <vector>

#include "formats/onnx/draft.h"

namespace tensord::onnx {

bool IsContrib(std::string_view domain, std::string_view op);

// Appends nodes that do what `node` does, of whose operator IsContrib is true. Any input, output or
// attribute that they would not honour goes on the draft's list.
absl::Status ExpandContrib(GraphNode node, Draft& draft, std::vector<GraphNode>& nodes);

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_CONTRIB_CONTRIB_H_
