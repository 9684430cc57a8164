// The benchmarks run on their caller's thread and memory, as the peers do.
#ifndef TENSORD_BENCH_CPU_BORROWING_H_
#define TENSORD_BENCH_CPU_BORROWING_H_

#include <utility>

#include "kernels/runtime/workers.h"
#include "kernels/tensor/buffer.h"

namespace tensord::bench {

// Lets the caller stand in for the pool thread that would take a job, as the peers' callers do.
class CallerTakesJobs final : public Workers {
 public:
  explicit CallerTakesJobs(Workers& pool) : pool_(pool) {}

  int size() const override { return pool_.size(); }
  void Post(absl::AnyInvocable<void() &&> task) override { task_ = std::move(task); }
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> piece) override {
    pool_.ParallelFor(count, piece);
  }

  void RunPosted() {
    if (task_ != nullptr) std::exchange(task_, nullptr)();
  }

 private:
  Workers& pool_;
  absl::AnyInvocable<void() &&> task_;
};

// The memory of a NumPy array, which the peers read too.
class BorrowedBuffer final : public Buffer {
 public:
  BorrowedBuffer(void* data, size_t size) : Buffer(static_cast<std::byte*>(data), size, nullptr) {}
};

}  // namespace tensord::bench

#endif  // TENSORD_BENCH_CPU_BORROWING_H_
