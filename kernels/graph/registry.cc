#include "kernels/graph/registry.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

std::string Fold(std::string_view name) {
  std::string folded = absl::AsciiStrToLower(name);
  std::erase(folded, '_');
  return folded;
}

}  // namespace

Schema& Registry::Add(std::string_view name, std::string_view doc, Lowering lowering) {
  schemas_.emplace_back(name, doc, lowering);
  AddAlias(name);
  return schemas_.back();
}

void Registry::AddAlias(std::string_view alias) {
  names_.push_back(alias);
  by_name_[Fold(alias)] = schemas_.size() - 1;
}

absl::StatusOr<const Schema*> Registry::Find(std::string_view name) const {
  if (const auto it = by_name_.find(Fold(name)); it != by_name_.end()) return &schemas_[it->second];
  const std::string suggestion = Suggest(name, names_);
  return MakeError(absl::StatusCode::kNotFound, "OP_NOT_FOUND", name,
                   absl::StrCat("there is no operator ", Quote(name),
                                suggestion.empty() ? "; ListOps names them all" : suggestion));
}

std::vector<const Schema*> Registry::All() const {
  std::vector<const Schema*> all;
  all.reserve(schemas_.size());
  for (const Schema& schema : schemas_) all.push_back(&schema);
  std::ranges::sort(all, {}, &Schema::name);
  return all;
}

}  // namespace tensord
