// From the messages of a request to tensors and graphs. What is returned borrows their text.
#ifndef TENSORD_FORMATS_WIRE_READ_H_
#define TENSORD_FORMATS_WIRE_READ_H_

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "formats/tensor_header.h"
#include "kernels/graph/graph.h"
#include "kernels/tensor/tensor.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

absl::StatusOr<DType> ReadDType(std::string_view name);

// Checks all but the elements themselves.
absl::StatusOr<TensorHeader> ReadHeader(const v1::Tensor& message);

// Fills a host tensor that has the shape of the message's inline header.
absl::Status ReadElements(const v1::Tensor& message, const Tensor& into);

// The message for each input of a graph.
using InputMessages = absl::InlinedVector<v1::Tensor*, 4>;

// Adds nodes to a graph, and the tensors of the nodes and of their bodies to `inputs`.
absl::Status ReadNodes(google::protobuf::RepeatedPtrField<v1::Node>& nodes, Graph& graph,
                       InputMessages& inputs);

// Where one of those tensors stands: nodes[1].tensors["value"]. Empty if `input` is none of them.
std::string DescribeNodeTensor(absl::Span<const GraphNode> nodes, int input);

// The structure of a request that has `op` or `nodes`.
absl::Status ReadGraph(v1::RunRequest& request, Graph& graph, InputMessages& inputs);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_READ_H_
