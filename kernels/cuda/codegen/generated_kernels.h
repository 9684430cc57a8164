#ifndef TENSORD_KERNELS_CUDA_CODEGEN_GENERATED_KERNELS_H_
#define TENSORD_KERNELS_CUDA_CODEGEN_GENERATED_KERNELS_H_

#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/kernels/launch_map.h"
#include "kernels/cuda/tuning.h"

namespace tensord::cuda {

// One GPU's kernels for Map programs, and the thread that compiles them. Thread-safe.
class GeneratedKernels {
 public:
  GeneratedKernels(Gpu& gpu, const Tuning& tuning);
  // Every kernel that Find gave has been dropped.
  ~GeneratedKernels();

  // Points at what KernelLaunch::function takes. It stays loaded while it is held, so whoever
  // launches it holds it until the lane has passed. Null until it is ready.
  std::shared_ptr<const void> Find(const Map& map, const MapLayout& layout);

 private:
  struct Entry {
    std::shared_ptr<const void> kernel;  // Null while it waits, and after a failure.
    uint64_t last_use = 0;
    bool waiting = true;
  };
  struct Request {
    std::string key;
    std::string source;
  };

  void Run();
  absl::StatusOr<std::shared_ptr<const void>> Build(const std::string& source);
  // Forgets the least recently used entry that nobody holds. Returns false if there is none.
  bool Evict(std::shared_ptr<const void>& kernel) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  bool Wanted() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return stopping_ || !requests_.empty(); }
  bool Settled() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return requests_.empty(); }

  Gpu& gpu_;
  const Tuning& tuning_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::deque<Request> requests_ ABSL_GUARDED_BY(mutex_);  // The first is being built.
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
  bool enabled_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_CODEGEN_GENERATED_KERNELS_H_
