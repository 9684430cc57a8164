#ifndef TENSORD_KERNELS_CPU_PARALLEL_LOOP_H_
#define TENSORD_KERNELS_CPU_PARALLEL_LOOP_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tensord::cpu {

// One call of ParallelFor. Its pieces are dealt into lanes of neighbours: each thread starts on a
// lane of its own, which keeps its memory accesses sequential, and then takes from the others.
class ParallelLoop {
 public:
  ParallelLoop(int64_t count, int threads, absl::FunctionRef<void(int64_t)> piece)
      : piece_(piece),
        seats_(static_cast<int>(std::min<int64_t>(count, threads)) - 1),
        lane_count_(std::min(seats_ + 1, kMostLanes)) {
    int64_t begin = 0;
    for (int i = 0; i < lane_count_; ++i) {
      lanes_[i].next.store(begin, std::memory_order_relaxed);
      begin += (count - begin) / (lane_count_ - i);
      lanes_[i].end = begin;
    }
  }

  // Runs pieces until none is left to start, or until `leave` says so.
  template <typename Leave>
  void Work(int first_lane, Leave leave) {
    for (int i = 0; i < lane_count_; ++i) {
      Lane& lane = lanes_[(first_lane + i) % lane_count_];
      while (lane.next.load(std::memory_order_relaxed) < lane.end) {
        if (leave()) return;
        const int64_t index = lane.next.fetch_add(1, std::memory_order_relaxed);
        if (index < lane.end) piece_(index);
      }
    }
    dealt_.store(true, std::memory_order_relaxed);
  }

  int free_seats() const { return dealt_.load(std::memory_order_relaxed) ? 0 : seats_ - helpers_; }
  bool has_helpers() const { return helpers_ != 0; }
  // Whether a helper has had to leave its seat. Under the pool's lock.
  bool has_long_piece() const { return has_long_piece_; }
  void set_has_long_piece() { has_long_piece_ = true; }
  // Returns the helper's first lane.
  int Join() { return ++helpers_; }
  // Returns whether this was the last helper. The loop may be gone as soon as that one has left.
  bool Leave() { return --helpers_ == 0; }

 private:
  static constexpr int kMostLanes = 32;

  struct alignas(64) Lane {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  std::array<Lane, kMostLanes> lanes_;
  const absl::FunctionRef<void(int64_t)> piece_;
  const int seats_;
  const int lane_count_;
  std::atomic<int> helpers_ = 0;
  std::atomic<bool> dealt_ = false;
  bool has_long_piece_ = false;
};

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_PARALLEL_LOOP_H_
