#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/pool.h"
#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Moving this much takes about as long as handing a job to another thread and back.
constexpr size_t kMostInlineBytes = size_t{640} << 10;
// What setting up one operand costs, in bytes that could be moved in that time.
constexpr size_t kOperandBytes = 512;
// Callbacks that submit the next job nest; past this depth the pool takes over and the stack
// unwinds.
constexpr int kMostInlineDepth = 16;

bool IsSmall(const Binding& binding) {
  size_t operands = binding.outputs.size();
  for (const Step& step : binding.steps) operands += step.inputs.size();
  return SaturatingAdd(binding.work_bytes, operands * kOperandBytes) <= kMostInlineBytes;
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "CPU";
}

// The memory of a job's slots.
class Slots {
 public:
  // Takes the job's inputs.
  absl::Status Fill(Job& job) {
    const Binding& binding = *job.binding;
    Tensors& inputs = job.inputs;
    buffers_.resize(binding.slots.size());
    data_.resize(binding.slots.size());
    for (int i = 0; i < binding.num_inputs; ++i) {
      if (inputs[i].buffer != nullptr) data_[i] = inputs[i].data();
      buffers_[i] = std::move(inputs[i].buffer);
    }
    for (size_t i = 0; i < job.output_memory.size(); ++i) {
      if (job.output_memory[i] != nullptr) buffers_[binding.outputs[i].slot] = job.output_memory[i];
    }
    for (size_t i = binding.num_inputs; i < binding.slots.size(); ++i) {
      const Slot& slot = binding.slots[i];
      if (buffers_[i] != nullptr) {
        data_[i] = buffers_[i]->data();
      } else if (slot.reuses_input >= 0 && MayOverwrite(binding, slot.reuses_input)) {
        buffers_[i] = buffers_[slot.reuses_input];
        data_[i] = data_[slot.reuses_input];
      } else {
        TD_ASSIGN_OR_RETURN(buffers_[i], AllocateHost(slot.bytes));
        data_[i] = buffers_[i]->data();
      }
    }
    return absl::OkStatus();
  }

  absl::Span<std::byte* const> data() const { return data_; }

  void Show(const View& view, Tensor& tensor) const {
    tensor.dtype = view.dtype;
    tensor.shape = view.shape;
    tensor.buffer = buffers_[view.slot];
    tensor.offset = (data_[view.slot] - tensor.buffer->data()) + view.byte_offset();
  }

 private:
  // Not if the same buffer is another input too.
  bool MayOverwrite(const Binding& binding, int input) const {
    const BufferPtr& buffer = buffers_[input];
    return buffer->writable() &&
           (buffer.use_count() == 1 ||
            std::count(buffers_.begin(), buffers_.begin() + binding.num_inputs, buffer) == 1);
  }

  absl::InlinedVector<BufferPtr, 8> buffers_;
  absl::InlinedVector<std::byte*, 8> data_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(Workers& workers) : workers_(workers) {}

  ~CpuDevice() override {
    const absl::MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(+[](int64_t* count) { return *count == 0; }, &posted_));
  }

  const std::string& name() const override { return name_; }
  const KernelTable& kernels() const override { return AllKernels(); }

  size_t HostScratchBytes(const Binding& binding) const override {
    return AllKernels().ScratchBytes(binding, workers_.size());
  }

  std::string description() const override {
    return absl::StrCat(ProcessorName(), " (", BestMoveLoops().target, ")");
  }

  // A job that runs within Submit is never in the queue.
  DeviceStats stats() const override {
    return {.queue_depth = queue_depth_.load(std::memory_order_relaxed),
            .queued_work_bytes = queued_bytes_.load(std::memory_order_relaxed),
            .busy = absl::Nanoseconds(busy_nanoseconds_.load(std::memory_order_relaxed))};
  }

  void Submit(Job job, JobDone done) override {
    thread_local int depth = 0;
    if (depth >= kMostInlineDepth || !IsSmall(*job.binding)) {
      Post(std::move(job), std::move(done));
      return;
    }
    JobResult result;
    RunAtOnce(job, result);
    ++depth;
    std::move(done)(std::move(result));
    --depth;
  }

  bool RunsAtOnce(const Binding& binding) const override { return IsSmall(binding); }
  void RunAtOnce(Job& job, JobResult& result) override {
    Execute(job, nullptr, Clock::now(), result);
  }

  void Trim() override { TrimHostMemory(kMostIdleTime); }

 private:
  static constexpr absl::Duration kMostIdleTime = absl::Seconds(2);

  void Post(Job job, JobDone done) {
    {
      const absl::MutexLock lock(mutex_);
      ++posted_;
    }
    const size_t bytes = job.binding->work_bytes;
    queue_depth_.fetch_add(1, std::memory_order_relaxed);
    queued_bytes_.fetch_add(bytes, std::memory_order_relaxed);
    PostWork(workers_, bytes,
             [this, bytes, job = std::move(job), done = std::move(done),
              submitted = Clock::now()]() mutable {
               const Clock::time_point start = Clock::now();
               JobResult result;
               Execute(job, &workers_, start, result);
               result.timing.queue += absl::FromChrono(start - submitted);
               queue_depth_.fetch_sub(1, std::memory_order_relaxed);
               queued_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
               std::exchange(done, nullptr)(std::move(result));
               const absl::MutexLock lock(mutex_);
               --posted_;
             });
  }

  // Leaves the job holding no buffer.
  void Execute(Job& job, Workers* workers, Clock::time_point start, JobResult& result) {
    result.status = job.stopped() ? job.cancellation->status() : Compute(job, workers, result);
    job.inputs.clear();
    std::chrono::nanoseconds spent = Clock::now() - start;
    // A job in the pool begins its task, so all the task's pauses are its own.
    if (workers != nullptr) {
      result.timing.queue = TimePaused();
      spent -= absl::ToChronoNanoseconds(result.timing.queue);
    }
    result.timing.compute = absl::FromChrono(spent);
    busy_nanoseconds_.fetch_add(spent.count(), std::memory_order_relaxed);
  }

  absl::Status Compute(Job& job, Workers* workers, JobResult& result) const {
    const Binding& binding = *job.binding;
    Slots slots;
    TD_RETURN_IF_ERROR(slots.Fill(job));
    const Context context = {.slots = slots.data(),
                             .tuning = tuning_,
                             .workers = workers,
                             .cancellation = job.cancellation};
    TD_RETURN_IF_ERROR(RunSteps(context, binding, job.time_steps ? &result.step_seconds : nullptr));
    result.outputs.reserve(binding.outputs.size());
    for (const View& view : binding.outputs) slots.Show(view, result.outputs.emplace_back());
    return absl::OkStatus();
  }

  Workers& workers_;
  const std::string name_ = "cpu";
  const Tuning tuning_ = Tuning::ForThisMachine();

  std::atomic<int64_t> queue_depth_ = 0;
  std::atomic<size_t> queued_bytes_ = 0;
  std::atomic<int64_t> busy_nanoseconds_ = 0;

  absl::Mutex mutex_;
  // Jobs given to the pool whose callbacks have not returned.
  int64_t posted_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

std::unique_ptr<Device> OpenDevice(Workers& workers) {
  return std::make_unique<CpuDevice>(workers);
}

}  // namespace tensord::cpu
