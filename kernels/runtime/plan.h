// A graph compiled once, whatever the sizes of its inputs.
#ifndef TENSORD_KERNELS_RUNTIME_PLAN_H_
#define TENSORD_KERNELS_RUNTIME_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/args.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/graph.h"
#include "kernels/graph/registry.h"

namespace tensord {

struct PlanLimits {
  int64_t max_nodes = 100000;
  int64_t max_outputs = 16384;  // Also the length of a list that is read on the host.
};

// Values are numbered: the graph's inputs first, then constants and the results of nodes.
struct PlanNode {
  static constexpr int kNone = -1;

  const Schema* schema = nullptr;
  std::string label;  // How an error names it.
  // For each parameter: its value or kNone, and the setting to use if it has no value.
  std::vector<int> operands;
  std::vector<Argument> settings;
  std::vector<int> results;  // kNone for one that nobody reads.
  // Whether `results` has an entry for every result, because the graph named them.
  bool names_results = false;
};

// Nodes that are bound and run together. A setting that a node computes must be known before its
// reader can be bound, so the reader goes into a later segment.
struct Segment {
  std::vector<int> nodes;        // In an order in which they can run.
  std::vector<int> inputs;       // The value in each input slot of its bindings.
  std::vector<int> host_inputs;  // The values that binding reads.
  std::vector<int> outputs;      // What later segments read, or for the last the plan's outputs.
};

struct PlanInput {
  std::optional<DType> wanted_dtype;  // By its first reader.
};

// Immutable. Refers to the registry that it was compiled with.
struct Plan {
  uint64_t id = 0;  // Differs between any two plans.
  PlanLimits limits;
  // The operator's name, or "graph": one of a bounded set, and so fit to label a metric.
  std::string_view op;
  std::vector<PlanInput> inputs;
  std::vector<std::pair<int, Tensor>> constants;
  int num_values = 0;
  std::vector<PlanNode> nodes;
  std::vector<Segment> segments;
  // If not kNone: the outputs are all the results of this node, however many it gives.
  int open_node = PlanNode::kNone;
  std::vector<std::string> output_names;  // Empty with an open node.
  absl::InlinedVector<bool, 8> kept;

  std::string OutputName(size_t i) const;
};

// Resolves names and attributes, orders the nodes, drops those that no output needs and cuts the
// rest into segments.
absl::StatusOr<Plan> Compile(const Graph& graph, const Registry& registry,
                             const PlanLimits& limits);

// Lowers one segment for the dtypes and shapes in `values`, which is indexed by value. Of the
// segment's host inputs it reads the elements too; other tensors need no buffer.
absl::StatusOr<Binding> Bind(const Plan& plan, size_t segment, absl::Span<const Tensor> values);

// Fails if a value that Bind would read is too long, so that it is never fetched.
absl::Status CheckHostInput(const Plan& plan, const Tensor& value);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_PLAN_H_
