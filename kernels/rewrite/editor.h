// Changes a program's graph, once, before it is compiled.
#ifndef TENSORD_KERNELS_REWRITE_EDITOR_H_
#define TENSORD_KERNELS_REWRITE_EDITOR_H_

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/graph/args.h"
#include "kernels/rewrite/rewrite.h"

namespace tensord {

// A parameter of a node that a rewrite makes: the name of a value, a constant, an attribute, or the
// number of one of the graph's inputs.
struct Given {
  std::string_view parameter;
  std::variant<std::string_view, Tensor, Literal, int> value;
};

// The graph compiles, but has not been bound: a node whose arguments are not as expected is left
// alone, for Bind to refuse in its own words. Nodes are numbered as in the graph, and parameters
// have the schema's own spelling. Only the outermost graph is changed.
class Editor {
 public:
  Editor(const Editable& program, const Registry& registry, const PlanOptions& options);

  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;

  const PlanOptions& options() const { return options_; }
  // The first lack of memory. After it nothing is changed.
  const absl::Status& status() const { return status_; }

  // The nodes, each after those whose results it reads.
  const std::vector<int>& order() const { return order_; }
  // Makes order() hold for the graph as it is now.
  void Reorder();
  // The operator's own name; empty if the node is gone, or has an operator of a rewrite's.
  std::string_view Op(int node) const;
  // The node that gives a value, or -1.
  int Producer(std::string_view value) const;

  bool Has(int node, std::string_view parameter) const;
  // The name of the value that is given for it, or empty.
  std::string_view ValueOf(int node, std::string_view parameter) const;
  // The same, from before any `identity`, through which exporters hand out shared weights.
  std::string_view OriginOf(int node, std::string_view parameter) const;
  // Null unless it is a tensor that no run can change; one that nodes compute from such is worked
  // out. Valid until the next Replace.
  const Tensor* ConstantOf(int node, std::string_view parameter) const;
  // As Args would hold it, defaults too, and std::monostate if it has no value. Nullopt if only a
  // run can tell, or it is not valid.
  std::optional<Argument> SettingOf(int node, std::string_view parameter) const;
  // The node's results; an empty name for one that is not wanted.
  const std::vector<std::string_view>& Results(int node) const;
  // How many operands of nodes, and outputs of the program, are this value.
  int Readers(std::string_view value) const;

  // Uninitialised, and charged for until it is dropped. Nullopt if there is no room, which sets
  // status().
  std::optional<Tensor> NewTensor(DType dtype, Dims shape);
  // The first result of an operator of the registry, for constants and attributes.
  std::optional<Tensor> Evaluate(std::string_view op, absl::Span<const Given> arguments);

  // Makes `node` another operator with the same results. `schema` lives for ever, or is the
  // registry's. Nodes and constants that lose their last reader go at once.
  void Replace(int node, const Schema& schema, absl::Span<const Given> arguments);
  // A further node, which order() lacks until Reorder. Returns the name of its one result.
  std::string_view Add(const Schema& schema, absl::Span<const Given> arguments);
  // A run may still ask for this value once no node reads it.
  void Keep(std::string_view value) { ++values_[value].readers; }
  // Two nodes change numbers and names, by which errors and plans know them, and nothing else.
  void Exchange(int first, int second);
  const Schema& Find(std::string_view op) const;
  // All the arguments of a node, for a rewrite that keeps most of them.
  std::vector<Given> Arguments(int node) const;

 private:
  struct Value {
    int producer = -1;
    int input = -1;
    int readers = 0;
  };

  // The longest chain of nodes that is followed back to the constants.
  static constexpr int kMostDepth = 32;

  const GraphNode& Node(int node) const { return graph_.nodes[node]; }
  std::optional<Given> ArgumentOf(int node, std::string_view parameter) const;
  const Tensor* InputConstant(int input) const;
  const Tensor* Resolve(const Given& given, int depth) const;
  void WorkOut(int node, int depth) const;
  std::vector<Tensor> Run(const Schema& schema, absl::Span<const Given> arguments,
                          absl::Span<const std::string_view> results) const;
  bool Charge(const Tensor& tensor) const;

  void CountReads(const GraphNode& node);
  void Release(GraphNode old);
  void FreeInput(int input);
  int InputFor(const Tensor& constant);
  void Connect(GraphNode& node, const Schema& schema, absl::Span<const Given> arguments);

  const Editable program_;
  Graph& graph_;
  const Registry& registry_;
  const PlanOptions options_;
  mutable absl::Status status_;
  std::vector<int> order_;
  std::vector<const Schema*> schemas_;  // By node.
  absl::flat_hash_map<std::string_view, Value> values_;
  std::vector<int> input_readers_;  // By number, not by name.
  std::vector<bool> is_default_;
  absl::flat_hash_map<const Tensor*, Tensor*> owned_;
  absl::flat_hash_map<const Buffer*, int> added_inputs_;
  // Results of constant nodes; without a buffer for what turned out to be none.
  mutable std::map<std::string_view, Tensor> worked_out_;
  // Working out has limits, as many nodes may read one costly constant: on the bytes that it reads,
  // and on the operands and results that it visits.
  mutable size_t bytes_left_ = 0;
  mutable int64_t visits_left_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_REWRITE_EDITOR_H_
