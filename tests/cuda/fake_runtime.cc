#include "tests/cuda/fake_runtime.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>

#include "absl/time/clock.h"
#include "kernels/cuda/graph_cache.h"
#include "kernels/tensor/error.h"
#include "tests/cuda/fake_streams.h"
#include "tests/emulation/grid.h"

namespace tensord::testing {
namespace {

using cuda::Event;
using cuda::Graph;
using cuda::KernelLaunch;
using cuda::Pool;
using cuda::Stream;
using Access = Hazards::Access;

thread_local int current_device = 0;

size_t Digest(const std::byte* data, size_t bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(data), bytes});
}

// From the view's first byte to its last.
size_t Extent(const View& view) {
  if (view.size() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < view.rank(); ++axis)
    last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * SizeOf(view.dtype);
}

cuda::LaunchList Own(const KernelLaunch& launch) {
  cuda::LaunchList list;
  list.Add(launch);
  return list;
}

class Fake final : public FakeRuntime {
 public:
  explicit Fake(FakeOptions options)
      : options_(std::move(options)), streams_(mutex_, options_.seed) {}

  void SetPaused(bool paused) override {
    const absl::MutexLock lock(mutex_);
    streams_.set_paused(paused);
  }
  void EndDelays() override {
    const absl::MutexLock lock(mutex_);
    streams_.EndDelays();
  }
  Counts counts() override {
    const absl::MutexLock lock(mutex_);
    Counts counts = counts_;
    for (int gpu = 0; gpu < options_.gpus; ++gpu) counts.gpu_bytes += hazards_.bytes_on(gpu);
    counts.pinned_bytes = hazards_.bytes_on(Hazards::kPinned);
    return counts;
  }

  absl::StatusOr<int> CountDevices() override {
    if (options_.gpus == 0) return absl::InternalError("no GPU is emulated");
    return options_.gpus;
  }
  absl::StatusOr<cuda::GpuInfo> OpenDevice(int ordinal) override {
    SetDevice(ordinal);
    return cuda::GpuInfo{"emulated GPU", 2, options_.memory_bytes, 90};
  }
  void SetDevice(int ordinal) override { current_device = ordinal; }

  absl::StatusOr<Stream> CreateStream(bool /*urgent*/) override {
    const absl::MutexLock lock(mutex_);
    return Make<Stream>({.stream = streams_.Create(current_device)});
  }
  void DestroyStream(Stream stream) override { Destroy(stream); }
  absl::Status Synchronize(Stream stream) override {
    Handle marker;
    {
      const absl::MutexLock lock(mutex_);
      marker = {.clock = streams_.clock(Get(stream).stream)};
    }
    for (;; absl::SleepFor(absl::Microseconds(20))) {
      const absl::MutexLock lock(mutex_);
      TD_ASSIGN_OR_RETURN(const bool passed, Passed(marker));
      if (passed) return absl::OkStatus();
    }
  }

  absl::StatusOr<Event> CreateEvent() override {
    const absl::MutexLock lock(mutex_);
    return Make<Event>({});
  }
  absl::StatusOr<Event> CreateTimedEvent() override {
    const absl::MutexLock lock(mutex_);
    return Make<Event>({.passed_at = std::make_shared<absl::Time>()});
  }
  void DestroyEvent(Event event) override { Destroy(event); }
  absl::Status Record(Event event, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    if (Get(stream).capturing) Report("an event in a stream that is being captured");
    if (const std::shared_ptr<absl::Time> time = Get(event).passed_at; time != nullptr) {
      Enqueue(stream, {}, [time] {
        *time = absl::Now();
        return absl::OkStatus();
      });
    }
    Get(event).clock = streams_.clock(Get(stream).stream);
    return Health();
  }
  absl::StatusOr<bool> Query(Event event) override {
    const absl::MutexLock lock(mutex_);
    return Passed(Get(event));
  }
  absl::StatusOr<float> SecondsBetween(Event earlier, Event later) override {
    const absl::MutexLock lock(mutex_);
    for (Event event : {earlier, later}) {
      if (Get(event).passed_at == nullptr || !host_.Covers(Get(event).clock)) {
        return absl::InternalError("the event has no time");
      }
    }
    return absl::ToDoubleSeconds(*Get(later).passed_at - *Get(earlier).passed_at);
  }
  absl::Status Wait(Stream stream, Event event) override {
    const absl::MutexLock lock(mutex_);
    if (!options_.drop_waits) streams_.clock(Get(stream).stream).Merge(Get(event).clock);
    return Health();
  }

  absl::StatusOr<Pool> CreatePool(size_t /*keep_bytes*/) override {
    const absl::MutexLock lock(mutex_);
    return Make<Pool>({});
  }
  void DestroyPool(Pool pool) override { Destroy(pool); }
  bool SharePool(Pool pool, int peer) override {
    const absl::MutexLock lock(mutex_);
    if (options_.peer_access) shared_.emplace(Get(pool).device, peer);
    return options_.peer_access;
  }
  absl::StatusOr<std::byte*> Allocate(Pool pool, size_t bytes, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    TD_RETURN_IF_ERROR(Health());
    ++counts_.allocations;
    const int device = Get(pool).device;
    const size_t taken = hazards_.bytes_on(device) + options_.stolen_bytes;
    std::byte* data =
        taken + bytes <= options_.memory_bytes ? hazards_.Allocate(bytes, device) : nullptr;
    if (data == nullptr) return absl::ResourceExhaustedError("out of memory");
    Enqueue(stream, {{data, bytes, true, device}}, nullptr);
    return data;
  }
  absl::Status Free(std::byte* data, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    Get(stream);
    TD_RETURN_IF_ERROR(Health());
    Report(hazards_.Free(data, current_device, host_));
    return absl::OkStatus();
  }
  void TrimPool(Pool pool) override {
    const absl::MutexLock lock(mutex_);
    Get(pool);
  }

  absl::StatusOr<std::byte*> AllocatePinned(size_t bytes) override {
    const absl::MutexLock lock(mutex_);
    ++counts_.allocations;
    std::byte* data = hazards_.Allocate(bytes, Hazards::kPinned);
    if (data == nullptr) return absl::ResourceExhaustedError("out of memory");
    return data;
  }
  void FreePinned(std::byte* data) override {
    const absl::MutexLock lock(mutex_);
    Report(hazards_.Free(data, Hazards::kPinned, host_));
  }

  absl::Status Copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    ++counts_.copies;
    return EnqueueCopy(to, {from, bytes, false, current_device}, stream);
  }
  absl::Status CopyFromPeer(std::byte* to, const std::byte* from, int peer, size_t bytes,
                            Stream stream) override {
    const absl::MutexLock lock(mutex_);
    ++counts_.peer_copies;
    if (!shared_.contains({peer, current_device})) Report("a copy from a pool that is not shared");
    return EnqueueCopy(to, {from, bytes, false, peer}, stream);
  }
  absl::Status Fill(std::byte* to, uint8_t value, size_t bytes, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    Enqueue(stream, {{to, bytes, true, current_device}}, [=] {
      std::memset(to, value, bytes);
      return absl::OkStatus();
    });
    return Health();
  }

  absl::Status Launch(const KernelLaunch& launch, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    if (current_device == options_.unsupported_gpu) return absl::InternalError("no kernel image");
    if (!Get(stream).capturing) ++counts_.launches;
    DoOrCapture(stream, [this, kernel = Own(launch)](Stream in) { EnqueueKernel(kernel, in); });
    return Health();
  }
  void Declare(const Step& step, const cuda::StepContext& context, Stream stream) override {
    const int device = current_device;
    std::vector<Access> accesses = {
        {context.scratch, cuda::ScratchBytes(step), true, device},
        {reinterpret_cast<std::byte*>(context.fault.key), sizeof(uint64_t), true, device},
        {reinterpret_cast<std::byte*>(context.fault.raised), sizeof(uint32_t), true, device}};
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      accesses.push_back({context.inputs[i], Extent(step.inputs[i]), false, device});
    }
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      accesses.push_back({context.outputs[i], Extent(step.outputs[i]), true, device});
    }
    const absl::MutexLock lock(mutex_);
    DoOrCapture(stream, [this, accesses](Stream in) { Enqueue(in, accesses, nullptr); });
  }

  absl::StatusOr<Graph> CreateGraph(absl::Span<const KernelLaunch> launches) override {
    Handle graph;
    for (const KernelLaunch& launch : launches) graph.nodes.push_back(Own(launch));
    const absl::MutexLock lock(mutex_);
    return Make<Graph>(std::move(graph));
  }
  void DestroyGraph(Graph graph) override { Destroy(graph); }
  absl::Status UpdateGraph(Graph graph, size_t index, const KernelLaunch& launch) override {
    const absl::MutexLock lock(mutex_);
    Get(graph).nodes.at(index) = Own(launch);
    return Health();
  }
  absl::Status LaunchGraph(Graph graph, Stream stream) override {
    const absl::MutexLock lock(mutex_);
    ++counts_.graph_launches;
    for (const cuda::LaunchList& node : Get(graph).nodes) EnqueueKernel(node, stream);
    for (const Call& call : Get(graph).captured) call(stream);
    return Health();
  }
  absl::Status BeginCapture(Stream stream) override {
    const absl::MutexLock lock(mutex_);
    ++counts_.captures;
    if (std::exchange(Get(stream).capturing, true)) Report("a capture within a capture");
    return absl::OkStatus();
  }
  absl::StatusOr<Graph> EndCapture(Stream stream) override {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(Get(stream).capturing, false)) Report("a capture ended that never began");
    Handle graph = {.captured = std::exchange(Get(stream).captured, {})};
    if (options_.failed_captures) return absl::InternalError("the capture was invalidated");
    return Make<Graph>(std::move(graph));
  }

  absl::StatusOr<std::string> Compile(const std::string& source, int /*architecture*/) override {
    if (!options_.compile) return absl::NotFoundError("it is not emulated");
    TD_ASSIGN_OR_RETURN(const void* entry, options_.compile(source));
    return std::string(reinterpret_cast<const char*>(&entry), sizeof(entry));
  }
  // The function is the module's handle, so that a launch after the unloading can be told.
  absl::StatusOr<cuda::LoadedKernel> LoadKernel(std::string image, const char* /*name*/) override {
    Handle module;
    std::memcpy(static_cast<void*>(&module.entry), image.data(), sizeof(module.entry));
    const absl::MutexLock lock(mutex_);
    const auto handle = Make<cuda::Module>(std::move(module));
    modules_.insert(handle);
    ++counts_.loaded_kernels;
    return cuda::LoadedKernel{handle, handle};
  }
  void UnloadKernel(cuda::Module module) override {
    Destroy(module);
    const absl::MutexLock lock(mutex_);
    --counts_.loaded_kernels;
    if (!host_.Covers(reinterpret_cast<Handle*>(module)->clock)) {
      Report("a kernel was unloaded while a stream may run it");
    }
  }

  absl::StatusOr<std::unique_ptr<cuda::Library>> OpenLibrary(
      cuda::Library::Kind /*kind*/) override {
    const auto enqueue = [this](Stream stream, std::vector<Access> accesses,
                                const std::function<void()>& work) {
      for (Access& access : accesses) access.device = current_device;
      const absl::MutexLock lock(mutex_);
      DoOrCapture(stream, [this, accesses, work](Stream in) {
        ++counts_.library_calls;
        Enqueue(in, accesses, [work] {
          work();
          return absl::OkStatus();
        });
      });
    };
    return OpenFakeLibrary(options_.libraries, enqueue);
  }

 private:
  using Call = std::function<void(Stream)>;

  // Any kind. Never freed, so that a use after its destruction can be told.
  struct Handle {
    size_t stream = 0;
    VectorClock clock;                      // Of an event, or of a module's launches.
    std::shared_ptr<absl::Time> passed_at;  // Of a timed event.
    const void* entry = nullptr;            // Of a module.
    std::vector<cuda::LaunchList> nodes;    // Of a graph.
    std::vector<Call> captured;             // Of a graph, or of a stream that is making one.
    bool capturing = false;
    int device = current_device;
    bool destroyed = false;
  };

  template <typename Kind>
  Kind Make(Handle handle) {
    ++counts_.handles;
    return reinterpret_cast<Kind>(&handles_.emplace_back(std::move(handle)));
  }
  Handle& Get(void* opaque) {
    Handle& handle = *static_cast<Handle*>(opaque);
    if (handle.destroyed) Report("a handle was used after it was destroyed");
    if (handle.device != current_device) Report("a handle of a device that is not current");
    return handle;
  }
  void Destroy(void* opaque) {
    const absl::MutexLock lock(mutex_);
    Get(opaque).destroyed = true;
    --counts_.handles;
  }

  void Report(const std::string& violation) const {
    if (violation.empty()) return;
    if (options_.on_violation) return options_.on_violation(violation);
    std::fprintf(stderr, "emulated GPU: %s\n", violation.c_str());
    std::_Exit(70);
  }
  absl::Status Health() { return streams_.health(current_device); }

  absl::StatusOr<bool> Passed(const Handle& event) {
    TD_RETURN_IF_ERROR(Health());
    if (!streams_.Reached(event.clock)) return false;
    host_.Merge(event.clock);
    return true;
  }

  // A captured call is checked at each replay, against the memory as it is by then.
  void DoOrCapture(Stream stream, Call call) {
    Get(stream).capturing ? Get(stream).captured.push_back(std::move(call)) : call(stream);
  }

  void Enqueue(Stream stream, const std::vector<Access>& accesses, FakeStreams::Work work,
               absl::Duration delay = absl::ZeroDuration()) {
    if (!Health().ok()) return;
    if (Get(stream).capturing) Report("a copy or a graph in a stream that is being captured");
    const size_t index = Get(stream).stream;
    streams_.clock(index).Merge(host_);
    VectorClock clock = streams_.clock(index);
    clock.Tick(index);
    for (const Access& access : accesses) {
      const std::string violation = hazards_.Use(access, index, clock, host_);
      Report(violation);
      if (!violation.empty()) work = nullptr;
    }
    streams_.Enqueue(index, std::move(work), delay);
  }

  absl::Status EnqueueCopy(std::byte* to, Access from, Stream stream) {
    if (from.bytes == options_.failed_copy) return absl::InternalError("the copy was refused");
    absl::Duration delay;
    if (from.bytes == options_.slow_copy) delay = absl::Seconds(1);
    if (from.bytes == options_.hung_copy) delay = absl::InfiniteDuration();
    // The host's own accesses are unseen, but one that changes a waiting source shows.
    const bool pinned =
        hazards_.IsPinned(from.data) && hazards_.IsPinned(from.data + from.bytes - 1);
    const size_t digest = pinned ? Digest(from.data, from.bytes) : 0;
    const auto copy = [=, this] {
      if (from.bytes == options_.sticky_copy) return absl::DataLossError("an illegal access");
      if (pinned && Digest(from.data, from.bytes) != digest) {
        const absl::MutexLock lock(mutex_);
        Report("pinned memory was reused before the copy from it had run");
      }
      std::memcpy(to, from.data, from.bytes);
      return absl::OkStatus();
    };
    Enqueue(stream, {from, {to, from.bytes, true, current_device}}, copy, delay);
    return Health();
  }

  void EnqueueKernel(const cuda::LaunchList& kernel, Stream stream) {
    const void* function = kernel[0].function;
    Handle* module = modules_.contains(function) ? &Get(const_cast<void*>(function)) : nullptr;
    if (module != nullptr) function = module->entry;
    Enqueue(stream, {}, [kernel, function, seed = ++kernels_ + options_.seed] {
      KernelLaunch launch = kernel[0];
      launch.function = function;
      const absl::Status status = emulation::RunKernel(launch, seed);
      return status.ok() ? status : absl::DataLossError(status.message());
    });
    if (module == nullptr) return;
    ++counts_.generated_launches;
    module->clock.Merge(streams_.clock(Get(stream).stream));
  }

  const FakeOptions options_;
  absl::Mutex mutex_;  // Guards all the rest.
  Counts counts_;
  uint64_t kernels_ = 0;
  std::deque<Handle> handles_;
  std::set<const void*> modules_;
  std::set<std::pair<int, int>> shared_;  // The owner, and the peer that may read.
  // What any host thread has seen end. Threads are taken to tell each other.
  VectorClock host_;
  Hazards hazards_;
  FakeStreams streams_;
};

}  // namespace

std::unique_ptr<FakeRuntime> FakeRuntime::Create(FakeOptions options) {
  return std::make_unique<Fake>(std::move(options));
}

}  // namespace tensord::testing
