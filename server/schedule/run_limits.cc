#include "server/schedule/run_limits.h"

#include <algorithm>

#include "kernels/tensor/error.h"

namespace tensord {
namespace {

size_t Nesting(absl::Span<const GraphNode> nodes) {
  size_t depth = 0;
  for (const GraphNode& node : nodes) {
    for (const Body& body : node.graphs) depth = std::max(depth, 1 + Nesting(body.nodes));
  }
  return depth;
}

}  // namespace

absl::Status RunLimits::TooManyAxes(Dims shape) const {
  return LimitExceeded("max-rank", absl::StrCat("shape ", FormatDims(shape), " has ", shape.size(),
                                                " axes, and the limit is ", max_rank));
}

absl::Status RunLimits::CheckNewName(std::string_view name) const {
  if (name.size() <= max_name_size) return absl::OkStatus();
  return LimitExceeded("max-name-size", absl::StrCat("the name ", Quote(name), " has ", name.size(),
                                                     " bytes, and the limit is ", max_name_size));
}

absl::Status RunLimits::CheckNesting(absl::Span<const GraphNode> nodes) const {
  const size_t depth = Nesting(nodes);
  if (depth <= max_nesting) return absl::OkStatus();
  return LimitExceeded("max-nesting", absl::StrCat("the bodies of if, loop and scan are nested ",
                                                   depth, " deep, and the limit is ", max_nesting));
}

size_t CountNodes(absl::Span<const GraphNode> nodes) {
  size_t count = nodes.size();
  for (const GraphNode& node : nodes) {
    for (const Body& body : node.graphs) count += CountNodes(body.nodes);
  }
  return count;
}

size_t PlanBytes(const Graph& graph) {
  return 4096 + 1024 * CountNodes(graph.nodes) + 128 * graph.inputs.size();
}

}  // namespace tensord
