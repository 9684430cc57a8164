#ifndef TENSORD_KERNELS_GRAPH_REGISTRY_H_
#define TENSORD_KERNELS_GRAPH_REGISTRY_H_

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/graph/schema.h"

namespace tensord {

// The operators. Filled by explicit calls at the start; after that, safe to read from any thread.
class Registry {
 public:
  Schema& Add(std::string_view name, std::string_view doc, Lowering lowering);
  // Another name for the operator that was added last.
  void AddAlias(std::string_view alias);

  // Ignores letter case and underscores. NOT_FOUND suggests the nearest names.
  absl::StatusOr<const Schema*> Find(std::string_view name) const;
  // Sorted by name.
  std::vector<const Schema*> All() const;

 private:
  std::deque<Schema> schemas_;
  std::vector<std::string_view> names_;
  absl::flat_hash_map<std::string, size_t> by_name_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_REGISTRY_H_
