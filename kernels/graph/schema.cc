#include "kernels/graph/schema.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "kernels/tensor/error.h"

namespace tensord {

std::optional<DType> Parameter::wanted_dtype() const {
  if (kind == Kind::kTensor) return std::nullopt;
  return kind == Kind::kFloat || kind == Kind::kFloats ? DType::kFloat64 : DType::kInt64;
}

bool SameName(std::string_view a, std::string_view b) {
  for (;; a.remove_prefix(1), b.remove_prefix(1)) {
    while (a.starts_with('_')) a.remove_prefix(1);
    while (b.starts_with('_')) b.remove_prefix(1);
    if (a.empty() || b.empty()) return a.empty() && b.empty();
    if (absl::ascii_tolower(a[0]) != absl::ascii_tolower(b[0])) return false;
  }
}

Schema::Schema(std::string_view name, std::string_view doc, Lowering lowering)
    : name_(name), doc_(doc), lowering_(lowering), outputs_{kOutput} {}

Schema::~Schema() = default;

Schema& Schema::Input(std::string_view name, DTypeSet dtypes, std::string_view doc) {
  parameters_.push_back({.name = name, .doc = doc, .required = true, .dtypes = dtypes});
  return *this;
}

Schema& Schema::InputLike(std::string_view name, std::string_view other, std::string_view doc) {
  const int like = Find(other).value();
  Input(name, parameters_[like].dtypes, doc).parameters_.back().typed_like = like;
  return *this;
}

Schema& Schema::Inputs(std::string_view name, DTypeSet dtypes, std::string_view doc) {
  Input(name, dtypes, doc).parameters_.back().is_list = true;
  return *this;
}

Schema& Schema::Index(std::string_view name, std::string_view doc) {
  Input(name, kIntegerTypes, doc).parameters_.back().kind = Kind::kIndex;
  return *this;
}

Schema& Schema::Attr(std::string_view name, Kind kind, std::string_view doc) {
  DTypeSet dtypes = kIntegerTypes;
  if (kind == Kind::kFloat || kind == Kind::kFloats) dtypes = kNumericTypes;
  if (kind == Kind::kBool) dtypes = kIntegerTypes | DTypeSet{DType::kBool};
  parameters_.push_back({.name = name, .doc = doc, .kind = kind, .dtypes = dtypes});
  return *this;
}

Schema& Schema::Attr(std::string_view name, Kind kind, Scalar default_value, std::string_view doc) {
  Attr(name, kind, doc).parameters_.back().default_value = default_value;
  return *this;
}

Schema& Schema::Choice(std::string_view name, std::initializer_list<std::string_view> choices,
                       std::string_view doc) {
  Attr(name, Kind::kChoice, *choices.begin(), doc);
  parameters_.back().choices = choices;
  return *this;
}

Schema& Schema::Optional() {
  parameters_.back().required = false;
  return *this;
}

Schema& Schema::Required() {
  parameters_.back().required = true;
  return *this;
}

Schema& Schema::AlsoCalled(std::initializer_list<std::string_view> aliases) {
  parameters_.back().aliases = aliases;
  return *this;
}

Schema& Schema::ShapeOnly() {
  parameters_.back().shape_only = true;
  return *this;
}

Schema& Schema::Outputs(std::initializer_list<std::string_view> names, int usual) {
  outputs_ = names;
  usual_outputs_ = usual;
  return *this;
}

Schema& Schema::SizedBy(Measuring measuring) {
  measuring_ = measuring;
  return *this;
}

Schema& Schema::Runs(Control control) {
  control_ = control;
  return Variadic();
}

Schema& Schema::Variadic() {
  variadic_ = true;
  return *this;
}

Schema& Schema::Example(std::string_view json) {
  example_ = json;
  return *this;
}

absl::StatusOr<int> Schema::Find(std::string_view name) const {
  const auto matches = [&](std::string_view known) { return SameName(known, name); };
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (matches(parameters_[i].name) || std::ranges::any_of(parameters_[i].aliases, matches)) {
      return static_cast<int>(i);
    }
  }
  std::vector<std::string_view> names;
  names.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) names.push_back(parameter.name);
  return MakeError(absl::StatusCode::kInvalidArgument, "UNKNOWN_PARAMETER", name,
                   absl::StrCat("there is no parameter ", Quote(name), " (it takes ",
                                ParameterNames(), ")", Suggest(name, names)));
}

std::string Schema::ParameterNames() const {
  std::string text;
  for (const Parameter& parameter : parameters_) {
    absl::StrAppend(&text, text.empty() ? "" : ", ", parameter.name);
  }
  return text;
}

std::string Schema::OutputName(size_t i) const {
  return variadic_ ? absl::StrCat(kOutput, i) : std::string(outputs_[i]);
}

}  // namespace tensord
