// The interface of a back end: the CPU, or one GPU.
#ifndef TENSORD_KERNELS_RUNTIME_DEVICE_H_
#define TENSORD_KERNELS_RUNTIME_DEVICE_H_

#include <memory>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "kernels/graph/binding.h"
#include "kernels/runtime/cancellation.h"
#include "kernels/runtime/kernel_table.h"

namespace tensord {

struct Timing {
  absl::Duration queue;
  absl::Duration compute;
  absl::Duration transfer;
};

// One binding to run once.
struct Job {
  std::shared_ptr<const Binding> binding;
  // One for each input slot, on the host or on the job's device. An input that no step or output
  // uses may lie anywhere, and is not touched.
  Tensors inputs;
  // For each output: whether it is wanted in host memory rather than on the job's device.
  absl::InlinedVector<bool, 8> to_host;
  // For the first outputs, unless null: memory for the whole slot of each, in place of a new
  // buffer. Only for the CPU. Outlives the job.
  absl::Span<const BufferPtr> output_memory;
  // May be null. Outlives the job.
  const Cancellation* cancellation = nullptr;
  bool time_steps = false;

  bool stopped() const { return cancellation != nullptr && cancellation->stopped(); }
};

struct JobResult {
  // A fault is DescribeFault's status. Lack of memory is RESOURCE_EXHAUSTED (for a GPU's own memory
  // with the reason "DEVICE_FULL"), and is found before any input is overwritten.
  absl::Status status;
  Tensors outputs;
  Timing timing;
  std::vector<float> step_seconds;  // For each step, if the job asked for it and succeeded.
};

struct DeviceStats {
  // A GPU's own memory. Zero for the CPU, whose memory admission counts.
  size_t memory_bytes = 0;
  size_t memory_used_bytes = 0;
  // Jobs that are submitted and not done, and the sum of their bindings' work_bytes.
  int64_t queue_depth = 0;
  size_t queued_work_bytes = 0;
  // Totals since the start.
  absl::Duration busy;
  uint64_t uploaded_bytes = 0;
  uint64_t downloaded_bytes = 0;
  uint64_t peer_bytes = 0;
};

// All methods are thread-safe. Each callback runs exactly once, on any thread, perhaps before the
// call returns, and with no lock of the device held; it may call the device again and must not
// block. By then the device has dropped its references to the buffers that it was given. The
// destructor waits for what is in flight.
class Device {
 public:
  using JobDone = absl::AnyInvocable<void(JobResult) &&>;
  using BufferDone = absl::AnyInvocable<void(absl::StatusOr<BufferPtr>) &&>;

  virtual ~Device() = default;

  // "cpu", "cuda:0".
  virtual const std::string& name() const = 0;
  // The processor and its vector instructions, or the GPU's model.
  virtual std::string description() const = 0;
  virtual const KernelTable& kernels() const = 0;
  // The host memory that a job takes beside its slots. `binding` has passed kernels().Check.
  virtual size_t HostScratchBytes(const Binding& /*binding*/) const { return 0; }
  // Reads only counters, so placement asks at every run.
  virtual DeviceStats stats() const = 0;

  // `job.binding` has passed kernels().Check. A stopped job is dropped if it has not begun, and
  // ends as soon as it safely can if it has.
  virtual void Submit(Job job, JobDone done) = 0;

  // Whether such a job is over sooner than another thread could take it. Then RunAtOnce may stand
  // in for Submit.
  virtual bool RunsAtOnce(const Binding& /*binding*/) const { return false; }
  virtual void RunAtOnce(Job& /*job*/, JobResult& result) {
    result.status = absl::InternalError("this device runs nothing at once");
  }

  // Gives back memory that was kept for reuse and has lain idle. Called about once a second.
  virtual void Trim() {}
};

// A device with memory of its own.
class Accelerator : public Device {
 public:
  // Uninitialised. Fails with the reason "DEVICE_FULL" when there is no room.
  virtual absl::StatusOr<BufferPtr> Allocate(size_t bytes) = 0;

  // Starts to copy `bytes` into a buffer from Allocate; they may be reused once it returns. Pieces
  // are written in order and without gaps, one call at a time, and may be as small as one byte.
  // Waits only for staging memory to come free.
  virtual absl::Status Write(const BufferPtr& buffer, size_t offset,
                             absl::Span<const std::byte> bytes) = 0;
  // Hands `buffer` back once all that was written has arrived. Required before any other use; a
  // half-written buffer may simply be dropped.
  virtual void FinishWrites(BufferPtr buffer, BufferDone done) = 0;

  // Copies a whole buffer from the host or from another GPU to this one.
  virtual void Import(BufferPtr source, BufferDone done) = 0;
  // Copies part of one of this device's buffers to a new host buffer of exactly `bytes`.
  virtual void Download(BufferPtr source, size_t offset, size_t bytes, BufferDone done) = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_DEVICE_H_
