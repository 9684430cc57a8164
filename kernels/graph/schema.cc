#include "kernels/graph/schema.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "kernels/tensor/error.h"

namespace tensord {

std::optional<DType> Parameter::wanted_dtype() const {
  if (kind == Kind::kTensor) return std::nullopt;
  return kind == Kind::kFloat ? DType::kFloat64 : DType::kInt64;
}

bool SameName(std::string_view a, std::string_view b) {
  for (;; a.remove_prefix(1), b.remove_prefix(1)) {
    while (a.starts_with('_')) a.remove_prefix(1);
    while (b.starts_with('_')) b.remove_prefix(1);
    if (a.empty() || b.empty()) return a.empty() && b.empty();
    if (absl::ascii_tolower(a[0]) != absl::ascii_tolower(b[0])) return false;
  }
}

Schema& Schema::Input(std::string_view name, DTypeSet dtypes, std::string_view doc) {
  parameters_.push_back({.name = name, .doc = doc, .required = true, .dtypes = dtypes});
  return *this;
}

Schema& Schema::Index(std::string_view name, std::string_view doc) {
  Input(name, kIntegerTypes, doc).parameters_.back().kind = Kind::kIndex;
  return *this;
}

Schema& Schema::Attr(std::string_view name, Kind kind, std::string_view doc) {
  DTypeSet dtypes = kIntegerTypes;
  if (kind == Kind::kFloat) dtypes = kNumericTypes;
  if (kind == Kind::kBool) dtypes = kIntegerTypes | DTypeSet{DType::kBool};
  parameters_.push_back({.name = name, .doc = doc, .kind = kind, .dtypes = dtypes});
  return *this;
}

Schema& Schema::Attr(std::string_view name, Kind kind, Scalar default_value, std::string_view doc) {
  Attr(name, kind, doc).parameters_.back().default_value = default_value;
  return *this;
}

Schema& Schema::Choice(std::string_view name, std::vector<std::string_view> choices,
                       std::string_view doc) {
  Attr(name, Kind::kChoice, choices.front(), doc);
  parameters_.back().choices = std::move(choices);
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

Schema& Schema::AlsoCalled(std::vector<std::string_view> aliases) {
  parameters_.back().aliases = std::move(aliases);
  return *this;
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

}  // namespace tensord
