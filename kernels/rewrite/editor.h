// Changes a program's graph, once, before it is compiled.
#ifndef TENSORD_KERNELS_REWRITE_EDITOR_H_
#define TENSORD_KERNELS_REWRITE_EDITOR_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/graph/args.h"
#include "kernels/rewrite/rewrite.h"

namespace tensord {

// A parameter of a node that a rewrite makes: the name of a value, a constant or an attribute.
struct Given {
  std::string_view parameter;
  std::variant<std::string_view, Tensor, Literal> value;
};

// The graph has not been checked, so a node whose arguments are not as expected is left alone, for
// Compile or Bind to refuse in their own words. Nodes are numbered as in the graph, and parameters
// have the schema's own spelling. Only the outermost graph is changed.
class Editor {
 public:
  Editor(const Editable& program, const Registry& registry, const PlanOptions& options);

  const PlanOptions& options() const { return options_; }
  // The first lack of memory. After it nothing is changed.
  const absl::Status& status() const { return status_; }

  // The nodes, each after those whose results it reads.
  const std::vector<int>& order() const { return order_; }
  // The operator's own name; empty if the node is not sound.
  std::string_view Op(int node) const;
  // The node that gives a value, or -1.
  int Producer(std::string_view value) const;

  bool Has(int node, std::string_view parameter) const;
  // The name of the value that is given for it, or empty.
  std::string_view ValueOf(int node, std::string_view parameter) const;
  // Null unless it is a tensor that no run can change. Valid until the next Replace.
  const Tensor* ConstantOf(int node, std::string_view parameter) const;
  // As Args would hold it, defaults too, and std::monostate if it has no value. Nullopt if only a
  // run can tell, or it is not valid.
  std::optional<Argument> SettingOf(int node, std::string_view parameter) const;
  // The node's results; an empty name for one that is not wanted.
  const std::vector<std::string_view>& Results(int node) const;
  // How many operands of live nodes, and outputs of the program, are this value.
  int Readers(std::string_view value) const;

  // Uninitialised and charged for. Nullopt if there is no room, which sets status().
  std::optional<Tensor> NewTensor(DType dtype, Dims shape);
  // The first result of an operator of the registry, for constants and attributes.
  std::optional<Tensor> Evaluate(std::string_view op, absl::Span<const Given> arguments);

  // Makes `node` another operator with the same results. `schema` lives for ever, or is the
  // registry's. A constant that no node reads any more is freed at once. So is one that is read
  // only by nodes which the program's outputs no longer need, whose results are then gone too.
  void Replace(int node, const Schema& schema, absl::Span<const Given> arguments);
  const Schema& Find(std::string_view op) const;
  // All the arguments of a node, for a rewrite that keeps most of them.
  std::vector<Given> Arguments(int node) const;

 private:
  const Editable program_;
  const Registry& registry_;
  const PlanOptions options_;
  absl::Status status_;
  std::vector<int> order_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_REWRITE_EDITOR_H_
