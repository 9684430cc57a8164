// A graph compiled once, whatever the sizes of its inputs.
#ifndef TENSORD_KERNELS_RUNTIME_PLAN_H_
#define TENSORD_KERNELS_RUNTIME_PLAN_H_

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/graph/args.h"
#include "kernels/graph/binding.h"
#include "kernels/runtime/compile.h"

namespace tensord {

class ConstantReplicas;

// A graph that a control-flow node runs. Its first values are its inputs.
struct PlanBody {
  std::string_view parameter;
  std::shared_ptr<Plan> plan;
  // A value of the enclosing plan, and the body's own number for it.
  std::vector<std::pair<int, int>> captures;
};

// How much of a value its reader needs.
enum class Use : uint8_t { kShape, kTensor, kHost };

// Values are numbered: the graph's inputs first, then constants and the results of nodes.
struct PlanNode {
  static constexpr int kNone = -1;

  const Schema* schema = nullptr;
  std::string label;  // How an error names it.
  int index = 0;      // Its place in the client's graph.
  // For each parameter: its value or kNone, and the setting to use if it has no value. The rest of
  // a list's values follow the last parameter's.
  std::vector<int> operands;
  std::vector<Argument> settings;
  // Tensors that came as attributes and take another parameter's dtype.
  std::vector<std::pair<int, Literal>> literals;
  std::vector<int> results;  // kNone for one that nobody reads.
  // Whether `results` has an entry for every result, because the graph named them.
  bool names_results = false;

  // An operator with Schema::Measuring is two nodes: one `measures`, and the other has its results.
  bool measures = false;
  std::vector<int> measured;

  // Whether a setting follows from its results, so that binding must work them out.
  bool decides = false;

  std::vector<PlanBody> bodies;  // In the order of the parameters.

  const Parameter& ParameterOf(size_t operand) const;
  void ForEachRead(absl::FunctionRef<void(int value, Use use)> read) const;
};

// Nodes that are bound and run together. A setting that a node computes from data must be known
// before its reader can be bound, so the reader goes into a later segment.
struct Segment {
  std::vector<int> nodes;        // In an order in which they can run.
  std::vector<int> inputs;       // The value in each input slot of its bindings.
  std::vector<int> host_inputs;  // The values that binding reads, but for constants.
  std::vector<int> outputs;      // What later segments read, or for the last the plan's outputs.
  std::vector<bool> to_host;     // For each output, unless this is the last segment.
  std::vector<int> expiring;     // Results that no later segment reads.
  // Its one node is an if, a loop or a scan, and it has no binding. Never the first or the last.
  bool is_control = false;
};

struct PlanInput {
  std::optional<DType> wanted_dtype;  // By its first reader.
};

// Immutable once compiled. Refers to the registry that it was compiled with.
struct Plan {
  uint64_t id = 0;  // Differs between any two plans.
  PlanOptions options;
  // The operator's name, or "graph": one of a bounded set, and so fit to label a metric.
  std::string_view op;
  std::vector<PlanInput> inputs;
  int num_values = 0;
  // By value; without a buffer for one that is no constant. May be shorter than the values.
  std::vector<Tensor> constants;
  size_t folded_bytes = 0;
  std::shared_ptr<ConstantReplicas> replicas;
  std::deque<std::string> texts;  // What the nodes' literals borrow.

  std::vector<PlanNode> nodes;
  std::vector<Segment> segments;
  // If not kNone: the outputs are all the results of this node, however many it gives.
  int open_node = PlanNode::kNone;
  std::vector<std::string> output_names;  // Empty with an open node.
  absl::InlinedVector<bool, 8> kept;

  const Tensor* constant(int value) const {
    const bool is = value < std::ssize(constants) && constants[value].buffer != nullptr;
    return is ? &constants[value] : nullptr;
  }
  void SetConstant(int value, Tensor tensor);
  std::string OutputName(size_t i) const;
  // Whether binding it would take too long for a thread of gRPC's or of a device's.
  bool slow_to_bind() const { return nodes.size() > 64; }
};

// Lowers one segment for the dtypes and shapes in `values`, which is indexed by value. Of the
// segment's host inputs it reads the elements too; other tensors need no buffer.
absl::StatusOr<Binding> Bind(const Plan& plan, size_t segment, absl::Span<const Tensor> values);

// Lowers one node, all of whose operands are constants. The outputs are its results that are read.
absl::StatusOr<Binding> BindConstantNode(const Plan& plan, const PlanNode& node);

// Fails if a value that Bind would read is too long, so that it is never fetched.
absl::Status CheckHostInput(const Plan& plan, const Tensor& value);

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_PLAN_H_
