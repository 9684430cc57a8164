#ifndef TENSORD_KERNELS_CUDA_GRAPH_CACHE_H_
#define TENSORD_KERNELS_CUDA_GRAPH_CACHE_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu.h"

namespace tensord::cuda {

// Launches that own their parameters.
class LaunchList {
 public:
  void Clear();
  void Add(const KernelLaunch& launch);

  size_t size() const { return launches_.size(); }
  // Valid until the next change.
  KernelLaunch operator[](size_t index) const;

 private:
  std::vector<KernelLaunch> launches_;
  std::vector<size_t> offsets_;
  std::vector<std::max_align_t> parameters_;
};

// Replays a sequence of kernels that keeps coming back as one CUDA graph in the quick lane. A graph
// serves every job with the same kernels: each replay first updates the nodes whose pointers, sizes
// or grid differ from the last. Thread-safe.
class GraphCache {
 public:
  explicit GraphCache(Gpu& gpu) : gpu_(gpu) {}
  ~GraphCache();

  // False if nothing was launched, and the caller should launch the kernels one by one. A graph
  // holds the `generated` kernels among them, so that no other can come to have the address of one.
  bool Replay(const LaunchList& launches, absl::Span<const std::shared_ptr<const void>> generated);
  // If the cache is full, drops what was not replayed since the last call.
  void Trim();

 private:
  struct Entry {
    int sightings = 0;
    bool recent = false;
    Graph graph = nullptr;
    LaunchList current;  // What the graph's nodes hold.
    std::vector<std::shared_ptr<const void>> generated;
  };

  absl::Status Prepare(Entry& entry, const LaunchList& launches);
  void Drop(Entry& entry);

  Gpu& gpu_;
  absl::Mutex mutex_;
  std::vector<const void*> key_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::vector<const void*>, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_GRAPH_CACHE_H_
