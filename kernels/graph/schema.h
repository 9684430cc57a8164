// What an operator says of itself. It feeds the checks of a request, ListOps and the reference.
#ifndef TENSORD_KERNELS_GRAPH_SCHEMA_H_
#define TENSORD_KERNELS_GRAPH_SCHEMA_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/literal.h"

namespace tensord {

class Args;
class Builder;

using Views = std::vector<View>;

// Checks an operator's arguments, once for all devices, and lowers it to primitives.
using Lowering = absl::StatusOr<Views> (*)(Builder& b, const Args& args);

// Kinds other than the first two are settings: their values are read on the host, before lowering.
enum class Kind : uint8_t { kTensor, kIndex, kInt, kInts, kFloat, kBool, kChoice, kDType };

// Any parameter may come as an attribute, and any but a choice as a tensor. Text is not copied.
struct Parameter {
  std::string_view name;
  std::string_view doc;
  Kind kind = Kind::kTensor;
  bool required = false;
  std::optional<Scalar> default_value;
  DTypeSet dtypes = kAnyType;
  std::vector<std::string_view> choices;
  std::vector<std::string_view> aliases;

  bool is_setting() const { return kind != Kind::kTensor && kind != Kind::kIndex; }
  // What it makes of values that came without a dtype.
  std::optional<DType> wanted_dtype() const;
};

// Whether two names are the same but for letter case and underscores.
bool SameName(std::string_view a, std::string_view b);

// Parameters take their positions in the order in which they are added.
class Schema {
 public:
  // Every operator's result is called this; those of a variadic one are "y0", "y1" and so on.
  static constexpr std::string_view kOutput = "y";

  Schema(std::string_view name, std::string_view doc, Lowering lowering)
      : name_(name), doc_(doc), lowering_(lowering) {}

  // A required tensor.
  Schema& Input(std::string_view name, DTypeSet dtypes, std::string_view doc);
  // A required tensor of ids or offsets, of any integer dtype.
  Schema& Index(std::string_view name, std::string_view doc);
  // An optional setting, with or without a default.
  Schema& Attr(std::string_view name, Kind kind, std::string_view doc);
  Schema& Attr(std::string_view name, Kind kind, Scalar default_value, std::string_view doc);
  // One of `choices`, the first by default.
  Schema& Choice(std::string_view name, std::vector<std::string_view> choices,
                 std::string_view doc);

  // These three change the parameter that was added last.
  Schema& Optional();
  Schema& Required();
  Schema& AlsoCalled(std::vector<std::string_view> aliases);

  // The number of results depends on the arguments.
  Schema& Variadic();
  // The `inputs` and `attrs` of a request that works, as a JSON object. The dtype of its first
  // input is the one that ListOps means.
  Schema& Example(std::string_view json);

  std::string_view name() const { return name_; }
  std::string_view doc() const { return doc_; }
  Lowering lowering() const { return lowering_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  bool variadic() const { return variadic_; }
  std::string_view example() const { return example_; }

  // The position of the parameter that a client calls `name`, or INVALID_ARGUMENT.
  absl::StatusOr<int> Find(std::string_view name) const;
  // "x, scale, bias".
  std::string ParameterNames() const;

 private:
  std::string_view name_;
  std::string_view doc_;
  Lowering lowering_;
  std::vector<Parameter> parameters_;
  bool variadic_ = false;
  std::string_view example_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_SCHEMA_H_
