// The structure of what a client asks for, without sizes or data. All text is borrowed from the
// request, and nothing has been checked.
#ifndef TENSORD_KERNELS_GRAPH_GRAPH_H_
#define TENSORD_KERNELS_GRAPH_GRAPH_H_

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/graph/literal.h"

namespace tensord {

struct GraphInput {
  std::string_view name;
  bool absent = false;  // Holds the place of an optional input.
  // If not null, its value in every run: a host tensor, whose buffer the plan will share. Only for
  // Compile itself, not for PlanCache.
  const Tensor* constant = nullptr;
};

class Schema;
struct Body;

struct GraphNode {
  std::string_view op;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  // All three are sorted by name. A tensor is the number of one of the outermost graph's inputs.
  absl::InlinedVector<std::pair<std::string_view, Literal>, 2> attrs;
  std::vector<std::pair<std::string_view, int>> tensors;
  std::vector<Body> graphs;
  // What a model calls the node, for errors and plans; may be empty.
  std::string_view name;
  // If not null, stands for `op`: an operator that only rewrites use, and that no client can name.
  const Schema* schema = nullptr;
};

// A graph that if, loop or scan runs. A name that it does not define is the enclosing graph's.
struct Body {
  std::string_view parameter;
  std::vector<std::string_view> inputs;
  // Each is the number of one of the outermost graph's inputs.
  std::vector<std::pair<std::string_view, int>> constants;
  std::vector<GraphNode> nodes;
  std::vector<std::string_view> outputs;
};

struct Graph {
  // One node, whose parameters are the inputs and whose results go by the operator's own names.
  bool single_op = false;
  // The first `num_listed_inputs` are read by name; the rest are tensors of nodes and bodies.
  absl::InlinedVector<GraphInput, 4> inputs;
  int num_listed_inputs = 0;
  absl::InlinedVector<GraphNode, 1> nodes;
  // Empty for the outputs of the last node.
  std::vector<std::string_view> outputs;
  // Whether output i will be stored; false past the end.
  absl::InlinedVector<bool, 8> kept;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_GRAPH_H_
