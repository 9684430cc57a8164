#include "kernels/graph/args.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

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

absl::StatusOr<Argument> ReadStrings(const Parameter& parameter, const Literal& literal) {
  const bool many = parameter.kind == Kind::kStrings;
  std::vector<std::string> strings;
  for (const Scalar& item : literal.items) {
    if (const auto* text = std::get_if<std::string_view>(&item)) strings.emplace_back(*text);
  }
  if (strings.size() == literal.items.size() && literal.shape.size() <= (many ? 1 : 0)) {
    return strings;
  }
  return Invalid(parameter.name, " must be ", many ? "a flat list of strings" : "a string");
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
  if (parameter.kind == Kind::kString || parameter.kind == Kind::kStrings) {
    return ReadStrings(parameter, literal);
  }
  if (parameter.kind == Kind::kGraph) {
    return Invalid(parameter.name, " is a graph, so it goes in a node's graphs, not in attrs");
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
  if (parameter.kind == Kind::kInts || parameter.kind == Kind::kFloats) {
    if (tensor.shape.size() > 1) {
      return Invalid(name, " has shape ", FormatDims(tensor.shape), ", but must be a flat list");
    }
    if (parameter.kind == Kind::kFloats) {
      std::vector<double> list(tensor.size());
      for (int64_t i = 0; i < tensor.size(); ++i) list[i] = ElementAs<double>(tensor, i);
      return list;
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
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  if (found == parameters.end()) {
    // No request can cause this, only a lowering that disagrees with its schema.
    std::cerr << schema_.name() << ": its lowering reads \"" << name
              << "\", but its schema has only " << schema_.ParameterNames() << '\n';
    std::abort();
  }
  return arguments_[found - parameters.begin()];
}

bool Args::Has(std::string_view name) const { return Get(name).index() != 0; }
const View& Args::Input(std::string_view name) const { return std::get<View>(Get(name)); }
const Views& Args::Inputs(std::string_view name) const { return std::get<Views>(Get(name)); }
int64_t Args::Int(std::string_view name) const { return std::get<int64_t>(Get(name)); }
Dims Args::Ints(std::string_view name) const { return std::get<Shape>(Get(name)); }
double Args::Float(std::string_view name) const { return std::get<double>(Get(name)); }
DType Args::Type(std::string_view name) const { return std::get<DType>(Get(name)); }

absl::Span<const double> Args::Floats(std::string_view name) const {
  return std::get<std::vector<double>>(Get(name));
}

std::string_view Args::Choice(std::string_view name) const {
  return std::get<std::string_view>(Get(name));
}

absl::Span<const std::string> Args::Strings(std::string_view name) const {
  return std::get<std::vector<std::string>>(Get(name));
}

bool Args::Wants(size_t i) const {
  return node_.wanted.empty() || (i < node_.wanted.size() && node_.wanted[i]);
}

absl::Status Args::CheckResultCount(int64_t count) const {
  if (node_.named_results != 0 && count != node_.named_results) {
    return Invalid("it gives ", count, " outputs, but the node names ", node_.named_results);
  }
  if (count <= node_.max_results) return absl::OkStatus();
  return LimitExceeded("max-outputs", absl::StrCat(count, " outputs are more than the limit of ",
                                                   node_.max_results));
}

absl::StatusOr<int> ResolveAxis(std::string_view what, int64_t axis, const View& x,
                                std::string_view tensor) {
  const int rank = x.rank();
  if (rank == 0) {
    return Invalid(what, " is ", axis, ", but ", tensor, " is a scalar and has no axes");
  }
  if (axis < -rank || axis >= rank) {
    return Invalid(what, " is ", axis, ", but ", tensor, " has shape ", FormatDims(x.shape),
                   " (valid: ", -rank, " to ", rank - 1, ")");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<Shape> ResolveAxes(std::string_view what, Dims axes, const View& x,
                                  std::string_view tensor) {
  Shape resolved;
  for (size_t i = 0; i < axes.size(); ++i) {
    TD_ASSIGN_OR_RETURN(const int axis,
                        ResolveAxis(absl::StrCat(what, "[", i, "]"), axes[i], x, tensor));
    if (std::ranges::count(resolved, axis) != 0) {
      return Invalid(what, " ", FormatDims(axes), " holds axis ", axis, " twice");
    }
    resolved.push_back(axis);
  }
  return resolved;
}

}  // namespace tensord
