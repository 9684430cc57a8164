#ifndef TENSORD_KERNELS_RUNTIME_PLAN_CACHE_H_
#define TENSORD_KERNELS_RUNTIME_PLAN_CACHE_H_

#include <memory>

#include "kernels/runtime/lru_cache.h"
#include "kernels/runtime/plan.h"

namespace tensord {

// Compile and Bind behind two bounded caches, so that a repeated call is two hash lookups.
// Thread-safe.
class PlanCache {
 public:
  // `capacity` is in bytes, for each cache. `registry` outlives it.
  PlanCache(const Registry& registry, PlanOptions options, size_t capacity = size_t{32} << 20)
      : registry_(registry), options_(options), plans_(capacity), bindings_(capacity) {}

  absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Graph& graph);
  absl::StatusOr<std::shared_ptr<const Binding>> Bind(const Plan& plan, size_t segment,
                                                      absl::Span<const Tensor> values);

  const Registry& registry() const { return registry_; }
  const PlanOptions& options() const { return options_; }
  size_t bytes() const { return plans_.cost() + bindings_.cost(); }

 private:
  const Registry& registry_;
  const PlanOptions options_;
  LruCache<Plan> plans_;
  LruCache<Binding> bindings_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_PLAN_CACHE_H_
