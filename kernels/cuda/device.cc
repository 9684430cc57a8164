#include "kernels/cuda/device.h"

#include <algorithm>
#include <numeric>

#include "kernels/cuda/context.h"
#include "kernels/cuda/job_queue.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/transfers.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

class CudaDevice final : public Accelerator {
 public:
  CudaDevice(Runtime& runtime, int ordinal, const Options& options, const Tuning& tuning)
      : context_(runtime, ordinal, options, tuning, this), jobs_(context_) {}

  ~CudaDevice() override {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &CudaDevice::Idle));
  }

  absl::Status Open(size_t max_memory) {
    TD_RETURN_IF_ERROR(context_.gpu.Open());
    TD_RETURN_IF_ERROR(context_.memory.Open(max_memory));
    TD_RETURN_IF_ERROR(TryKernel());
    TD_RETURN_IF_ERROR(context_.staging.Open(context_.pinned));
    return jobs_.Open();
  }

  // Both are called before the device is shared with other threads.
  Gpu& gpu() { return context_.gpu; }
  void ShareWith(CudaDevice& peer) {
    if (context_.memory.ShareWith(peer.gpu().ordinal())) peer.reachable_.push_back(this);
  }

  const std::string& name() const override { return context_.gpu.name(); }
  std::string description() const override { return context_.gpu.info().model; }
  const KernelTable& kernels() const override { return CudaKernelTable(); }

  DeviceStats stats() const override {
    DeviceStats stats = {.memory_bytes = context_.memory.limit(),
                         .memory_used_bytes = context_.memory.used(),
                         .uploaded_bytes = context_.uploaded_bytes.load(),
                         .downloaded_bytes = context_.downloaded_bytes.load(),
                         .peer_bytes = context_.peer_bytes.load()};
    jobs_.Report(stats);
    return stats;
  }

  void Submit(Job job, JobDone done) override {
    jobs_.Submit(std::move(job), Counted(std::move(done)));
  }

  void Trim() override {
    context_.graphs.Trim();
    context_.recordings.Trim();
    context_.memory.Trim(context_.tuning.idle_time);
    {
      // Freeing pinned memory waits for the GPU's work, and holds new work up meanwhile.
      const absl::MutexLock lock(mutex_);
      if (!Idle()) return;
    }
    context_.pinned.Trim(context_.tuning.idle_time);
  }

  absl::StatusOr<BufferPtr> Allocate(size_t bytes) override {
    return context_.memory.Allocate(bytes);
  }

  absl::Status Write(const BufferPtr& buffer, size_t offset,
                     absl::Span<const std::byte> bytes) override {
    if (buffer->device() != this) return NotMine();
    return WritePiece(context_, static_cast<GpuBuffer&>(*buffer), offset, bytes);
  }

  void FinishWrites(BufferPtr buffer, BufferDone done) override {
    if (buffer->device() != this) return std::move(done)(NotMine());
    FinishWriting(context_, std::move(buffer), Counted(std::move(done)));
  }

  void Import(BufferPtr source, BufferDone done) override {
    if (source->device() == nullptr) {
      return ImportFromHost(context_, std::move(source), Counted(std::move(done)));
    }
    auto* owner = dynamic_cast<CudaDevice*>(source->device());
    if (owner == nullptr) return std::move(done)(NotMine());
    const bool direct = owner == this || std::ranges::count(reachable_, owner) != 0;
    // The source's GPU must not go while this one reads from it.
    ImportFromGpu(context_, owner->gpu(), direct, std::move(source),
                  owner->Counted(Counted(std::move(done))));
  }

  void Download(BufferPtr source, size_t offset, size_t bytes, BufferDone done) override {
    if (source->device() != this || offset > source->size() || bytes > source->size() - offset) {
      return std::move(done)(NotMine());
    }
    DownloadRange(context_, std::move(source), offset, bytes, Counted(std::move(done)));
  }

 private:
  bool Idle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return in_flight_ == 0; }

  absl::Status NotMine() {
    return context_.gpu.Check(absl::InternalError("the memory asked for is not this GPU's"));
  }

  // Keeps the device alive until `done` has returned and dropped what it holds.
  template <typename Result>
  absl::AnyInvocable<void(Result) &&> Counted(absl::AnyInvocable<void(Result) &&> done) {
    const absl::MutexLock lock(mutex_);
    ++in_flight_;
    return [this, done = std::move(done)](Result result) mutable {
      std::exchange(done, nullptr)(std::exchange(result, Result()));
      const absl::MutexLock ended(mutex_);
      --in_flight_;
    };
  }

  // Finds out now, not at the first request, whether this build has code for the chip.
  absl::Status TryKernel() {
    Gpu& gpu = context_.gpu;
    TD_ASSIGN_OR_RETURN(std::byte * data, context_.memory.AllocateFixed(1024));
    const Step step = {.primitive = Convert{},
                       .inputs = {{.dtype = DType::kInt32, .shape = {1}, .strides = {1}}},
                       .outputs = {{.dtype = DType::kFloat32, .shape = {1}, .strides = {1}}}};
    const std::byte* input = data;
    std::byte* output = data + 256;
    const FaultSlot fault = {reinterpret_cast<uint64_t*>(data + 512),
                             reinterpret_cast<uint32_t*>(data + 768)};
    absl::Status status = gpu.runtime().Fill(data, 0xff, 1024, gpu.stream(kQuickLane));
    ForEachLaunch(step, {.inputs = {&input, 1}, .outputs = {&output, 1}, .fault = fault},
                  [&](const KernelLaunch& launch) {
                    status.Update(gpu.runtime().Launch(launch, gpu.stream(kQuickLane)));
                  });
    status.Update(gpu.Await(gpu.Mark(kQuickLane)));
    return Within(absl::StrCat("this build cannot run on ", description()), status);
  }

  Context context_;
  JobQueue jobs_;
  std::vector<const CudaDevice*> reachable_;  // The GPUs whose memory this one can read.
  absl::Mutex mutex_;
  int64_t in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Accelerator>>> OpenDevicesOn(Runtime& runtime,
                                                                        const Options& options,
                                                                        const Tuning& tuning) {
  const absl::StatusOr<int> count = runtime.CountDevices();
  if (!count.ok()) return absl::FailedPreconditionError(count.status().message());
  if (options.workers == nullptr) return absl::FailedPreconditionError("a GPU needs CPU workers");
  std::vector<int> ordinals = options.ordinals;
  if (ordinals.empty()) {
    ordinals.resize(*count);
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  std::ranges::sort(ordinals);
  ordinals.erase(std::ranges::unique(ordinals).begin(), ordinals.end());

  std::vector<std::unique_ptr<CudaDevice>> devices;
  absl::Status failure;
  for (const int ordinal : ordinals) {
    if (ordinal < 0 || ordinal >= *count) {
      return absl::FailedPreconditionError(absl::StrCat(
          "there is no cuda:", ordinal, "; the last visible GPU is cuda:", *count - 1));
    }
    auto device = std::make_unique<CudaDevice>(runtime, ordinal, options, tuning);
    if (const absl::Status status = device->Open(options.max_memory); status.ok()) {
      devices.push_back(std::move(device));
    } else {
      failure.Update(
          absl::FailedPreconditionError(absl::StrCat(device->name(), ": ", status.message())));
    }
  }
  // A GPU that was not asked for by name, such as an old one that drives a screen, is left out.
  if (!failure.ok() && (devices.empty() || !options.ordinals.empty())) return failure;

  const auto reported = std::make_shared<std::atomic<bool>>(false);
  for (const auto& device : devices) {
    device->gpu().set_on_fatal([reported, on_fatal = options.on_fatal](const absl::Status& loss) {
      if (!reported->exchange(true) && on_fatal) on_fatal(loss);
    });
    for (const auto& peer : devices) {
      if (peer != device) device->ShareWith(*peer);
    }
  }
  return std::vector<std::unique_ptr<Accelerator>>(std::make_move_iterator(devices.begin()),
                                                   std::make_move_iterator(devices.end()));
}

}  // namespace tensord::cuda
