#ifndef TENSORD_KERNELS_CUDA_JOB_QUEUE_H_
#define TENSORD_KERNELS_CUDA_JOB_QUEUE_H_

#include <array>
#include <atomic>
#include <deque>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/couriers.h"
#include "kernels/cuda/job_run.h"

namespace tensord::cuda {

// Gives jobs their seats. Quick jobs share one lane of high priority; each bulk seat has a lane of
// its own. A job that finds no seat waits here, where it holds no memory and can still be dropped,
// and not in the driver's queue, which blocks its callers when full. Thread-safe.
class JobQueue final : JobRun::Owner {
 public:
  explicit JobQueue(Context& context);

  absl::Status Open();
  void Submit(Job job, Device::JobDone done);

  // Fills in the queue's depth and work, and the busy time.
  void Report(DeviceStats& stats) const;

 private:
  struct Line {
    std::vector<Seat*> free;
    std::deque<JobRun*> waiting;
  };

  void Enter(JobRun* run, bool may_wait);
  void Finished(JobRun* run) override;

  Context& context_;
  std::vector<Seat> seats_;

  absl::Mutex mutex_;
  std::array<Line, 2> lines_ ABSL_GUARDED_BY(mutex_);  // Bulk, quick.
  Clock::time_point busy_until_ ABSL_GUARDED_BY(mutex_);

  std::atomic<int64_t> depth_ = 0;
  std::atomic<size_t> work_bytes_ = 0;
  std::atomic<int64_t> busy_nanoseconds_ = 0;
  std::atomic<Clock::time_point> last_submitted_;
  Couriers couriers_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_JOB_QUEUE_H_
