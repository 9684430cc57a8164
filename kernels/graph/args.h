// An operator's arguments as its lowering sees them, already checked against the schema.
#ifndef TENSORD_KERNELS_GRAPH_ARGS_H_
#define TENSORD_KERNELS_GRAPH_ARGS_H_

#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/schema.h"

namespace tensord {

// Holds the alternative that suits its parameter's kind: a kBool is an int64_t, and a choice is
// the schema's own spelling.
using Argument =
    std::variant<std::monostate, View, int64_t, Shape, double, std::string_view, DType>;

// The value of a setting, from an attribute or from a host tensor.
absl::StatusOr<Argument> ReadSetting(const Parameter& parameter, const Literal& literal);
absl::StatusOr<Argument> ReadSetting(const Parameter& parameter, const Tensor& tensor);

absl::Status CheckDType(const Parameter& parameter, DType dtype);

// A getter takes the name of a parameter of that kind which has a value.
class Args {
 public:
  Args(const Schema& schema, std::vector<Argument> arguments, int64_t named_results,
       int64_t max_results)
      : schema_(schema),
        arguments_(std::move(arguments)),
        named_results_(named_results),
        max_results_(max_results) {}

  bool Has(std::string_view name) const { return Get(name).index() != 0; }
  const View& Input(std::string_view name) const { return std::get<View>(Get(name)); }
  int64_t Int(std::string_view name) const { return std::get<int64_t>(Get(name)); }
  Dims Ints(std::string_view name) const { return std::get<Shape>(Get(name)); }
  double Float(std::string_view name) const { return std::get<double>(Get(name)); }
  bool Bool(std::string_view name) const { return Int(name) != 0; }
  std::string_view Choice(std::string_view name) const {
    return std::get<std::string_view>(Get(name));
  }
  DType Type(std::string_view name) const { return std::get<DType>(Get(name)); }

  // How many outputs the graph's node names; 0 if it leaves that to the operator.
  int64_t named_results() const { return named_results_; }
  // A variadic operator calls this before it makes that many results.
  absl::Status CheckResultCount(int64_t count) const;

 private:
  const Argument& Get(std::string_view name) const;

  const Schema& schema_;
  std::vector<Argument> arguments_;  // In the order of the parameters.
  int64_t named_results_;
  int64_t max_results_;
};

// `axis` as a number from 0, where negative ones count from the end. `what` names it in the error.
absl::StatusOr<int> ResolveAxis(std::string_view what, int64_t axis, const View& x);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_ARGS_H_
