#ifndef TENSORD_KERNELS_CUDA_RECORDINGS_H_
#define TENSORD_KERNELS_CUDA_RECORDINGS_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu_memory.h"
#include "kernels/cuda/tuning.h"

namespace tensord::cuda {

// All that the steps of one bulk job put into their lane, library calls too, as a CUDA graph.
// Whoever launches it holds it until the lane has passed.
class Recording {
 public:
  // `code` is what the graph runs and must not outlive: generated kernels and library calls.
  Recording(Gpu& gpu, Graph graph, size_t launches, std::vector<std::shared_ptr<const void>> code)
      : gpu_(gpu), graph_(graph), launches_(launches), code_(std::move(code)) {}
  Recording(const Recording&) = delete;
  ~Recording();

  absl::Status Launch(Lane lane) const;
  size_t launches() const { return launches_; }

 private:
  Gpu& gpu_;
  Graph graph_;
  const size_t launches_;
  const std::vector<std::shared_ptr<const void>> code_;
};

// The recordings of the bulk jobs that keep coming back. A recording owns no operand. It serves
// only a job of the same binding whose every address is the same, and which would therefore make
// the very same calls; what lies at those addresses by now does not matter. Thread-safe.
class Recordings {
 public:
  struct Key {
    std::weak_ptr<const Binding> binding;
    // The binding's own address, the seat's, and those of the slots and the scratch memory.
    std::vector<const void*> addresses;
    uint64_t kernel_changes = 0;  // The GPU's count, from before any kernel was chosen.
  };
  struct Found {
    std::shared_ptr<const Recording> recording;
    bool wanted = false;  // There is none, and this job should make one.
  };

  using Made = absl::StatusOr<std::shared_ptr<const Recording>>;

  Recordings(GpuMemory& memory, const Tuning& tuning);
  ~Recordings() { Clear(); }

  // Counts as a sighting of the job.
  Found Find(const Key& key, size_t steps);
  // Keeps it if there is room. A failure is remembered too, to save further tries.
  void Add(const Key& key, const Made& made);

  // Drops those that have lain idle, sooner if others found no room.
  void Trim();
  void Clear();

 private:
  struct Entry {
    std::weak_ptr<const Binding> binding;
    std::shared_ptr<const Recording> recording;
    Clock::time_point used;
  };
  using Entries = absl::flat_hash_map<std::vector<const void*>, Entry>;

  bool HasRoom(size_t launches) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Drop(absl::FunctionRef<bool(const Entry&)> unwanted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The same, and destroys all that were dropped.
  void Sweep(absl::FunctionRef<bool(const Entry&)> unwanted) ABSL_LOCKS_EXCLUDED(mutex_);

  GpuMemory& memory_;
  const Tuning& tuning_;
  absl::Mutex mutex_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  // By the hash of a key's addresses. A collision only makes a recording early.
  absl::flat_hash_map<size_t, int> sightings_ ABSL_GUARDED_BY(mutex_);
  size_t launches_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the entries and the dropped.
  uint64_t kernel_changes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
  bool lacked_room_ ABSL_GUARDED_BY(mutex_) = false;
  // Dropped, and left to Trim to destroy, which takes too long for a thread that starts jobs.
  std::vector<std::shared_ptr<const Recording>> dropped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_RECORDINGS_H_
