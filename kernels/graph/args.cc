#include "kernels/graph/args.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

template <typename To>
To ElementAs(const Tensor& tensor, int64_t i) {
  return VisitDType(tensor.dtype, [&]<typename T>(T element) {
    std::memcpy(&element, tensor.data() + i * sizeof(T), sizeof(T));
    return ConvertElement<To>(element);
  });
}

absl::StatusOr<int64_t> ReadInteger(std::string_view name, const Tensor& tensor, int64_t i) {
  const auto value = ElementAs<int64_t>(tensor, i);
  if (value < 0 && tensor.dtype == DType::kUInt64) {
    return Invalid(name, FormatPosition(tensor.shape, i), " is ", static_cast<uint64_t>(value),
                   ", which int64 cannot hold");
  }
  return value;
}

absl::Status NotADType(std::string_view name, std::string_view shown) {
  return Invalid(name, " is ", shown, ", which is not a dtype; there are ", kAnyType.ToString());
}

}  // namespace

absl::Status CheckDType(const Parameter& parameter, DType dtype) {
  if (parameter.dtypes.contains(dtype)) return absl::OkStatus();
  return Invalid(parameter.name, " is ", dtype, ", but must be one of ",
                 parameter.dtypes.ToString(), "; cast converts it");
}

absl::StatusOr<Argument> ReadSetting(const Parameter& parameter, const Literal& literal) {
  const auto* text =
      literal.shape.empty() ? std::get_if<std::string_view>(literal.items.data()) : nullptr;
  if (parameter.kind == Kind::kChoice) {
    for (const std::string_view choice : parameter.choices) {
      if (text != nullptr && SameName(choice, *text)) return choice;
    }
    return Invalid(parameter.name, " is ", text != nullptr ? Quote(*text) : "not a string",
                   ", but must be one of ", absl::StrJoin(parameter.choices, ", "));
  }
  if (parameter.kind == Kind::kDType && text != nullptr) {
    if (const std::optional<DType> dtype = ParseDType(*text)) return *dtype;
    return NotADType(parameter.name, Quote(*text));
  }
  TD_ASSIGN_OR_RETURN(const Tensor tensor,
                      LiteralToTensor(literal, parameter.wanted_dtype(), parameter.name));
  return ReadSetting(parameter, tensor);
}

absl::StatusOr<Argument> ReadSetting(const Parameter& parameter, const Tensor& tensor) {
  const std::string_view name = parameter.name;
  TD_RETURN_IF_ERROR(CheckDType(parameter, tensor.dtype));
  if (parameter.kind == Kind::kInts) {
    if (tensor.shape.size() > 1) {
      return Invalid(name, " has shape ", FormatDims(tensor.shape), ", but must be a flat list");
    }
    Shape list(tensor.size());
    for (int64_t i = 0; i < tensor.size(); ++i) {
      TD_ASSIGN_OR_RETURN(list[i], ReadInteger(name, tensor, i));
    }
    return list;
  }
  if (tensor.size() != 1) {
    return Invalid(name, " has ", tensor.size(), " elements, but must be a single value");
  }
  if (parameter.kind == Kind::kFloat) return ElementAs<double>(tensor, 0);
  TD_ASSIGN_OR_RETURN(const int64_t value, ReadInteger(name, tensor, 0));
  if (parameter.kind == Kind::kDType) {
    if (const std::optional<DType> dtype = DTypeFromOnnx(value)) return *dtype;
    return NotADType(name, absl::StrCat(value));
  }
  if (parameter.kind == Kind::kBool && value != 0 && value != 1) {
    return Invalid(name, " is ", value, ", but must be true, false, 0 or 1");
  }
  return value;
}

const Argument& Args::Get(std::string_view name) const {
  const std::vector<Parameter>& parameters = schema_.parameters();
  return arguments_.at(std::ranges::find(parameters, name, &Parameter::name) - parameters.begin());
}

absl::Status Args::CheckResultCount(int64_t count) const {
  if (named_results_ != 0 && count != named_results_) {
    return Invalid("it gives ", count, " outputs, but the node names ", named_results_);
  }
  if (count <= max_results_) return absl::OkStatus();
  return LimitExceeded("max-outputs",
                       absl::StrCat(count, " outputs are more than the limit of ", max_results_));
}

absl::StatusOr<int> ResolveAxis(std::string_view what, int64_t axis, const View& x) {
  const int rank = x.rank();
  if (rank == 0) return Invalid(what, " is ", axis, ", but x is a scalar and has no axes");
  if (axis < -rank || axis >= rank) {
    return Invalid(what, " is ", axis, ", but x has shape ", FormatDims(x.shape),
                   " (valid: ", -rank, " to ", rank - 1, ")");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace tensord
