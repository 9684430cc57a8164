// An operator's arguments as its lowering sees them, already checked against the schema.
#ifndef TENSORD_KERNELS_GRAPH_ARGS_H_
#define TENSORD_KERNELS_GRAPH_ARGS_H_

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/schema.h"

namespace tensord {

// Holds the alternative that suits its parameter's kind: a kBool is an int64_t, a choice is the
// schema's own spelling, and a kString is a list of one.
using Argument = std::variant<std::monostate, View, int64_t, Shape, double, std::string_view, DType,
                              Views, std::vector<double>, std::vector<std::string>>;

// The value of a setting, from an attribute or from a host tensor.
absl::StatusOr<Argument> ReadSetting(const Parameter& parameter, const Literal& literal);
absl::StatusOr<Argument> ReadSetting(const Parameter& parameter, const Tensor& tensor);

absl::Status CheckDType(const Parameter& parameter, DType dtype);

// A getter takes the name of a parameter of that kind which has a value. Input views may have any
// strides, 0 too.
class Args {
 public:
  // What is known of a node beside its arguments.
  struct Node {
    // For each result, whether something reads it; all of them if this is empty.
    std::vector<bool> wanted;
    int64_t named_results = 0;
    int64_t max_results = 0;
    int index = 0;
    Shape measured;
    Views carried;
  };

  // Borrows both.
  Args(const Schema& schema, absl::Span<const Argument> arguments, const Node& node)
      : schema_(schema), arguments_(arguments), node_(node) {}

  const Schema& schema() const { return schema_; }

  bool Has(std::string_view name) const;
  const View& Input(std::string_view name) const;
  const Views& Inputs(std::string_view name) const;
  int64_t Int(std::string_view name) const;
  Dims Ints(std::string_view name) const;
  double Float(std::string_view name) const;
  absl::Span<const double> Floats(std::string_view name) const;
  bool Bool(std::string_view name) const { return Int(name) != 0; }
  std::string_view Choice(std::string_view name) const;
  std::string_view String(std::string_view name) const { return Strings(name)[0]; }
  absl::Span<const std::string> Strings(std::string_view name) const;
  DType Type(std::string_view name) const;

  // What Schema::Measuring found; empty if it was left out.
  Dims Measured() const { return node_.measured; }
  const View& Carried(int i) const { return node_.carried[i]; }

  // Whether something reads result `i`. Steps that only lead to others are dropped anyway.
  bool Wants(size_t i) const;
  // How many outputs the graph's node names; 0 if it leaves that to the operator.
  int64_t named_results() const { return node_.named_results; }
  // A variadic operator calls this before it makes that many results.
  absl::Status CheckResultCount(int64_t count) const;
  // The node's place in its graph, by which random numbers without a seed differ.
  int node_index() const { return node_.index; }

 private:
  const Argument& Get(std::string_view name) const;

  const Schema& schema_;
  absl::Span<const Argument> arguments_;  // In the order of the parameters.
  const Node& node_;
};

// `axis` as a number from 0, where negative ones count from the end. `what` names it in the error,
// and `tensor` names x.
absl::StatusOr<int> ResolveAxis(std::string_view what, int64_t axis, const View& x,
                                std::string_view tensor = "x");
// The same for a list, in its order. An axis that comes twice is an error.
absl::StatusOr<Shape> ResolveAxes(std::string_view what, Dims axes, const View& x,
                                  std::string_view tensor = "x");

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_ARGS_H_
