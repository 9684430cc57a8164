#include "formats/onnx/values.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "formats/onnx/file.h"

namespace tensord::onnx {
namespace {

using Attribute = v1::Attribute;

// Exporters write these for a size of which they know nothing, so two of them need not be equal.
bool IsPlaceholder(std::string_view name) {
  return name == "?" || name == "*" || name == "None" || name == "-1";
}

std::string_view KindName(v1::Type::KindCase kind) {
  switch (kind) {
    case v1::Type::kSequence: return "sequences";
    case v1::Type::kMapping: return "maps";
    case v1::Type::kSparse: return "sparse tensors";
    case v1::Type::kMaybe: return "optionals";
    default: return "opaque values";
  }
}

}  // namespace

std::string Shown(std::string_view name) {
  constexpr size_t kLongest = 48;
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  const bool bare = !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, plain);
  return bare ? std::string(name) : Quote(name);
}

absl::StatusOr<int> ValueReader::AddTensor(std::string_view name, const v1::Tensor& message) {
  if (!weights_.empty()) tensor_names_.insert(message.name());
  const std::optional<DType> dtype = draft_.NeedDType(message.dtype());
  const auto weight = weights_.find(message.name());
  if (message.external() && files_ == nullptr && weight == weights_.end()) {
    draft_.Lacks(Lack::kExternalData, Shown(message.name()));
    return draft_.AddInput(name, nullptr);
  }
  if (!dtype) return draft_.AddInput(name, nullptr);
  if (weight == weights_.end()) {
    const Tensor*& tensor = read_[&message];
    if (tensor == nullptr) {
      TD_ASSIGN_OR_RETURN(tensor, ReadTensor(message, *dtype, files_, source_));
    }
    return draft_.AddInput(name, tensor);
  }
  const Dims shape(message.shape().data(), message.shape().size());
  if (const auto bytes = CheckedByteSize(*dtype, shape); !bytes.ok()) {
    return BadModel(bytes.status().message());
  }
  const int input = draft_.AddInput(name, nullptr);
  source_.refs.push_back({.input = input,
                          .header = {.source = TensorHeader::Source::kRef,
                                     .dtype = dtype,
                                     .shape = Shape(shape.begin(), shape.end()),
                                     .ref = draft_.Keep(weight->second)}});
  return input;
}

absl::Status ValueReader::AddConstant(std::string_view name, const Attribute& value) {
  const float real = value.real();
  const int64_t integer = value.integer();
  draft_.Count(sizeof(int64_t) * (value.reals_size() + value.integers_size()));
  switch (value.kind()) {
    case Attribute::KIND_TENSOR: return AddTensor(name, value.tensor()).status();
    case Attribute::KIND_FLOAT: return draft_.AddConstant(name, DType::kFloat32, {}, &real);
    case Attribute::KIND_INT: return draft_.AddConstant(name, DType::kInt64, {}, &integer);
    case Attribute::KIND_FLOATS:
      return draft_.AddConstant(name, DType::kFloat32, {value.reals_size()}, value.reals().data());
    case Attribute::KIND_INTS:
      return draft_.AddConstant(name, DType::kInt64, {value.integers_size()},
                                value.integers().data());
    case Attribute::KIND_STRING:
    case Attribute::KIND_STRINGS: draft_.Lacks(Lack::kDType, "string"); return absl::OkStatus();
    case Attribute::KIND_SPARSE_TENSOR:
      draft_.Lacks(Lack::kType, "sparse tensors");
      return absl::OkStatus();
    default: return BadModel("its value is not a tensor, a number or a list");
  }
}

absl::StatusOr<Literal> ValueReader::ReadLiteral(const Attribute& attribute) {
  draft_.Count(
      2 * sizeof(Scalar) *
      (size_t{1} + attribute.reals_size() + attribute.integers_size() + attribute.texts_size()));
  TD_RETURN_IF_ERROR(draft_.Settle());
  Literal literal;
  const auto add_integer = [&](int64_t value) {
    constexpr int64_t kExact = int64_t{1} << 53;
    const bool exact = value > -kExact && value < kExact;
    literal.items.push_back(exact ? Scalar(static_cast<double>(value))
                                  : Scalar(draft_.Keep(absl::StrCat(value))));
  };
  const auto add_real = [&](double value) { literal.items.emplace_back(value); };
  const auto add_text = [&](std::string_view text) {
    literal.items.emplace_back(draft_.Keep(text));
  };
  const auto add_all = [&](const auto& list, const auto& add) {
    std::ranges::for_each(list, add);
    literal.shape = {std::ssize(literal.items)};
  };
  switch (attribute.kind()) {
    case Attribute::KIND_FLOAT: add_real(attribute.real()); break;
    case Attribute::KIND_INT: add_integer(attribute.integer()); break;
    case Attribute::KIND_STRING: add_text(attribute.text()); break;
    case Attribute::KIND_FLOATS: add_all(attribute.reals(), add_real); break;
    case Attribute::KIND_INTS: add_all(attribute.integers(), add_integer); break;
    case Attribute::KIND_STRINGS: add_all(attribute.texts(), add_text); break;
    default:
      draft_.Lacks(Lack::kType, "attributes that are types, sparse, or lists of tensors or graphs");
      literal.shape = {0};
  }
  return literal;
}

absl::StatusOr<ValueSpec> ValueReader::ReadSpec(const v1::Value& value) {
  ValueSpec spec{.name = value.name()};
  draft_.Count(2 * sizeof(ValueSpec) + spec.name.size());
  const v1::Type& type = value.type();
  if (type.kind_case() == v1::Type::KIND_NOT_SET) return spec;
  if (!type.has_tensor()) {
    draft_.Lacks(Lack::kType, KindName(type.kind_case()));
    return spec;
  }
  if (type.tensor().dtype() != 0) spec.dtype = draft_.NeedDType(type.tensor().dtype());
  spec.any_rank = !type.tensor().has_shape();
  const auto& axes = type.tensor().shape().axes();
  if (axes.size() > kMaxRank) {
    return Invalid(Quote(spec.name), " has ", axes.size(), " axes, but at most ", kMaxRank,
                   " are allowed");
  }
  for (const v1::Type::Axis& axis : axes) {
    spec.shape.push_back(axis.has_size() && axis.size() >= 0 ? axis.size() : ValueSpec::kAnySize);
    spec.axis_names.push_back(IsPlaceholder(axis.name()) ? "" : axis.name());
    draft_.Count(sizeof(std::string) + axis.name().size());
  }
  if (std::ranges::all_of(spec.axis_names, &std::string::empty)) spec.axis_names.clear();
  return spec;
}

absl::Status ValueReader::CheckWeightsUsed() const {
  for (const auto& [name, resident] : weights_) {
    if (tensor_names_.contains(name)) continue;
    const std::vector<std::string_view> known(tensor_names_.begin(), tensor_names_.end());
    return Invalid("weights names ", Quote(name), ", but the model has no such initializer",
                   Suggest(name, known));
  }
  return absl::OkStatus();
}

}  // namespace tensord::onnx
