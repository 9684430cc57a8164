// One job on a GPU, from its allocations to its result.
#ifndef TENSORD_KERNELS_CUDA_JOB_RUN_H_
#define TENSORD_KERNELS_CUDA_JOB_RUN_H_

#include "absl/container/inlined_vector.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/job_plan.h"
#include "kernels/cuda/step_timer.h"
#include "kernels/runtime/device.h"

namespace tensord::cuda {

// What a job needs for itself while it is on the GPU. Made at the start, and used by one job at a
// time.
struct Seat {
  // In pinned memory.
  struct Report {
    uint32_t raised;
    uint64_t key;
    std::byte entries[16];  // The bad entry of an index operand, after the one before it.
  };

  Lane lane = kQuickLane;
  Report* report = nullptr;
  std::byte* mailbox = nullptr;  // Pinned.
  std::byte* fault_key = nullptr;
  bool key_is_clear = false;
  LaunchList launches;  // Kept for its capacity.
};

// Is driven by one thread at a time: the one that starts it, then the completion thread or a
// worker.
class JobRun {
 public:
  class Owner {
   public:
    // The lane has passed all the job's work. Destroys `run`.
    virtual void Finished(JobRun* run) = 0;

   protected:
    ~Owner() = default;
  };

  JobRun(Context& context, Owner& owner, Job job, Device::JobDone done,
         Clock::time_point submitted);

  // Ends in Owner::Finished, which is called within this call only if `may_wait`.
  void Start(Seat& seat, bool may_wait);

  bool quick() const { return plan_.quick; }
  size_t work_bytes() const { return job_.binding->work_bytes; }

  // Once it has finished:
  Seat& seat() const { return *seat_; }
  Clock::time_point compute_began() const { return uploaded_; }
  Clock::time_point compute_ended() const { return computed_; }
  JobResult TakeResult();
  Device::JobDone TakeDone() { return std::move(done_); }

 private:
  struct Memory {
    BufferPtr buffer;  // Null for a slot that is mapped, packed or in the workspace.
    std::byte* data = nullptr;
  };
  struct Addresses {
    absl::InlinedVector<const std::byte*, 4> inputs;
    absl::InlinedVector<std::byte*, 4> outputs;
  };

  // A point in the lane, and where to note when it was passed.
  struct Checkpoint {
    Marker marker;
    Clock::time_point* time;
  };
  using Launch = absl::FunctionRef<absl::Status(const KernelLaunch&)>;
  enum class Mode : uint8_t { kRun, kRecord };

  bool SlowToSupply();
  // Finds the memory, and the recording if there is one.
  void Supply();
  absl::StatusOr<Memory> Allocate(size_t offset, size_t bytes);
  absl::Status AllocateSlots();
  absl::Status AllocateResults();
  void FindRecording();

  bool SlowToEnqueue() const;
  void Enqueue(bool may_wait);
  void Watch(Checkpoint checkpoint);
  absl::Status Stopped() const;
  absl::Status Upload();
  // Points into `addresses`.
  StepContext ContextOf(int index, Addresses& addresses) const;
  // Without room for a call's scratch, the plain kernel runs its step.
  void PlanLibraryCalls();
  absl::Status Compute();
  absl::Status EnqueueSteps(Mode mode, Launch launch);
  // Runs nothing. OUT_OF_RANGE if the steps have too many launches.
  Recordings::Made Record();
  void MakeRecording();
  absl::Status Download();
  absl::Status Copy(std::byte* to, const std::byte* from, size_t bytes);
  absl::Status Pace();

  void OnPassed();
  void ReadFaultKey();
  void ReadFaultEntries();
  void DownloadStaged();
  Tensor Output(size_t index) const;

  Context& context_;
  Owner& owner_;
  Job job_;
  Device::JobDone done_;
  const JobPlan plan_;
  Seat* seat_ = nullptr;
  absl::Status status_;
  int enqueued_ = 0;
  Marker pace_;

  absl::InlinedVector<Memory, 6> slots_;
  BufferPtr workspace_;  // Null if each slot is allocated apart.
  Memory packed_;
  Memory scratch_;
  size_t scratch_bytes_ = 0;
  absl::InlinedVector<BufferPtr, 2> downloads_;
  BufferPtr empty_;  // For host outputs with no elements.
  std::vector<std::pair<int, Libraries::Planned>> library_calls_;  // Each with its step, in order.
  absl::InlinedVector<std::shared_ptr<const void>, 4> generated_;  // The kernels that it launched.
  Recordings::Key key_;
  Recordings::Found found_;
  StepTimer timer_;

  // Each is left at the clock's start until the job gets there.
  Clock::time_point submitted_, began_, uploaded_, computed_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_JOB_RUN_H_
