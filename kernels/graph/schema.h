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
enum class Kind : uint8_t {
  kTensor,
  kIndex,
  kInt,
  kInts,
  kFloat,
  kFloats,
  kBool,
  kDType,
  // These come only as attributes.
  kChoice,
  kString,
  kStrings,
  kGraph,
};

// Any parameter may come as an attribute, and any numeric one as a tensor. Text is not copied.
struct Parameter {
  std::string_view name;
  std::string_view doc;
  Kind kind = Kind::kTensor;
  bool required = false;
  std::optional<Scalar> default_value;
  DTypeSet dtypes = kAnyType;
  std::vector<std::string_view> choices;
  std::vector<std::string_view> aliases;
  bool is_list = false;     // Takes all the inputs that are left.
  bool shape_only = false;  // Its elements are never read.
  int typed_like = -1;      // The earlier parameter whose dtype it must have.

  bool is_setting() const { return kind != Kind::kTensor && kind != Kind::kIndex; }
  bool is_numeric() const { return kind < Kind::kChoice; }
  // What it makes of values that came without a dtype.
  std::optional<DType> wanted_dtype() const;
};

// Whether two names are the same but for letter case and underscores.
bool SameName(std::string_view a, std::string_view b);

// Operators that run graphs of their own, and so have no lowering.
enum class Control : uint8_t { kNone, kIf, kLoop, kScan };

// Parameters take their positions in the order in which they are added: for an operator of ONNX's,
// its inputs first, in its order.
class Schema {
 public:
  // The name of a result, unless Outputs gives others; a variadic operator's are "y0", "y1", ...
  static constexpr std::string_view kOutput = "y";

  // For an operator whose results' sizes depend on its inputs' elements.
  struct Measuring {
    // Runs first, with the same arguments. Returns a few integers, which the host reads and the
    // operator's own lowering gets as Args::Measured, and then `carried` values for Args::Carried.
    Lowering lowering = nullptr;
    int carried = 0;
    // It is left out if this parameter is given.
    std::string_view unless;
  };

  Schema(std::string_view name, std::string_view doc, Lowering lowering);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;
  ~Schema();

  // A required tensor.
  Schema& Input(std::string_view name, DTypeSet dtypes, std::string_view doc);
  // A required tensor of the dtype of the earlier parameter `other`. As an attribute it takes that
  // dtype.
  Schema& InputLike(std::string_view name, std::string_view other, std::string_view doc);
  // One or more tensors: all the inputs that are left.
  Schema& Inputs(std::string_view name, DTypeSet dtypes, std::string_view doc);
  // A required tensor of ids or offsets, of any integer dtype.
  Schema& Index(std::string_view name, std::string_view doc);
  // An optional setting, with or without a default. A number is a double: 1.0.
  Schema& Attr(std::string_view name, Kind kind, std::string_view doc);
  Schema& Attr(std::string_view name, Kind kind, Scalar default_value, std::string_view doc);
  // One of `choices`, the first by default.
  Schema& Choice(std::string_view name, std::initializer_list<std::string_view> choices,
                 std::string_view doc);

  // These four change the parameter that was added last.
  Schema& Optional();
  Schema& Required();
  Schema& AlsoCalled(std::initializer_list<std::string_view> aliases);
  // Only its dtype and shape count, so what is computed from it may be known before the run.
  Schema& ShapeOnly();

  // Names the results, of which the first `usual` come back unless the request lists others. The
  // lowering may leave off the last ones if Args::Wants none of them.
  Schema& Outputs(std::initializer_list<std::string_view> names, int usual);
  // The number of results depends on the arguments.
  Schema& Variadic();
  Schema& SizedBy(Measuring measuring);
  Schema& Runs(Control control);
  // The `inputs` and `attrs` of a request that works, as a JSON object; for an operator that takes
  // graphs, its `nodes`. The dtype of its first input is the one that ListOps means.
  Schema& Example(std::string_view json);

  std::string_view name() const { return name_; }
  std::string_view doc() const { return doc_; }
  Lowering lowering() const { return lowering_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<std::string_view>& outputs() const { return outputs_; }
  int usual_outputs() const { return usual_outputs_; }
  bool variadic() const { return variadic_; }
  const Measuring& measuring() const { return measuring_; }
  Control control() const { return control_; }
  std::string_view example() const { return example_; }

  // The position of the parameter that a client calls `name`, or INVALID_ARGUMENT.
  absl::StatusOr<int> Find(std::string_view name) const;
  // "x, scale, bias".
  std::string ParameterNames() const;
  std::string OutputName(size_t i) const;

 private:
  std::string_view name_;
  std::string_view doc_;
  Lowering lowering_;
  std::vector<Parameter> parameters_;
  std::vector<std::string_view> outputs_;
  int usual_outputs_ = 1;
  bool variadic_ = false;
  Measuring measuring_;
  Control control_ = Control::kNone;
  std::string_view example_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_SCHEMA_H_
