// Every call that the back end makes to the CUDA runtime, so that tests can replace them all.
// system_runtime.cc notes what NVIDIA's documentation promises of each.
#ifndef TENSORD_KERNELS_CUDA_RUNTIME_H_
#define TENSORD_KERNELS_CUDA_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/libraries/library.h"

namespace tensord::cuda {

using Event = struct OpaqueEvent*;
using Pool = struct OpaquePool*;
using Graph = struct OpaqueGraph*;
using Module = struct OpaqueModule*;

struct GpuInfo {
  std::string model;
  int multiprocessors = 1;
  size_t free_bytes = 0;
  int architecture = 0;  // 90 for sm_90.
};

struct LoadedKernel {
  Module module = nullptr;
  const void* function = nullptr;  // For KernelLaunch.
};

// Thread-safe. Calls act on the calling thread's current device, and take only its handles.
// Errors: RESOURCE_EXHAUSTED for lack of memory, DATA_LOSS for one that has ruined the context (a
// sticky error), INTERNAL for the rest, after which the call has had no effect.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // At least 1, or one line that says why there is no GPU.
  virtual absl::StatusOr<int> CountDevices() = 0;
  // Makes the device current and creates its context.
  virtual absl::StatusOr<GpuInfo> OpenDevice(int ordinal) = 0;
  // For a device that was opened. Cheap enough to precede every call.
  virtual void SetDevice(int ordinal) = 0;

  virtual absl::StatusOr<Stream> CreateStream(bool urgent) = 0;
  virtual void DestroyStream(Stream stream) = 0;
  // Blocks without limit, so it is only for a stream that carries no kernel and no copy.
  virtual absl::Status Synchronize(Stream stream) = 0;

  virtual absl::StatusOr<Event> CreateEvent() = 0;
  // One that also notes when the stream passes it.
  virtual absl::StatusOr<Event> CreateTimedEvent() = 0;
  virtual void DestroyEvent(Event event) = 0;
  virtual absl::Status Record(Event event, Stream stream) = 0;
  // Whether the stream has passed the event's latest record.
  virtual absl::StatusOr<bool> Query(Event event) = 0;
  // Of two timed events that have been passed.
  virtual absl::StatusOr<float> SecondsBetween(Event earlier, Event later) = 0;
  // Holds the stream's later work back until then. The event may be recorded again at once.
  virtual absl::Status Wait(Stream stream, Event event) = 0;

  // The pool keeps up to `keep_bytes` from the driver, in use or not.
  virtual absl::StatusOr<Pool> CreatePool(size_t keep_bytes) = 0;
  virtual void DestroyPool(Pool pool) = 0;
  // Lets another GPU read the pool's memory; false if the hardware cannot.
  virtual bool SharePool(Pool pool, int peer) = 0;
  // Aligned to 256 bytes. Both take effect in the stream's order.
  virtual absl::StatusOr<std::byte*> Allocate(Pool pool, size_t bytes, Stream stream) = 0;
  virtual absl::Status Free(std::byte* data, Stream stream) = 0;
  virtual void TrimPool(Pool pool) = 0;

  // Page-locked host memory that every GPU can reach at the host's address. Both are slow, and
  // may wait for all the work on the device.
  virtual absl::StatusOr<std::byte*> AllocatePinned(size_t bytes) = 0;
  virtual void FreePinned(std::byte* data) = 0;

  // Each end is this device's memory or pinned, never pageable.
  virtual absl::Status Copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) = 0;
  // From a pool that `peer` has shared with this device.
  virtual absl::Status CopyFromPeer(std::byte* to, const std::byte* from, int peer, size_t bytes,
                                    Stream stream) = 0;
  virtual absl::Status Fill(std::byte* to, uint8_t value, size_t bytes, Stream stream) = 0;
  virtual absl::Status Launch(const KernelLaunch& launch, Stream stream) = 0;
  // Precedes a step's launches, whose parameters do not say what memory they read and write.
  virtual void Declare(const Step& /*step*/, const StepContext& /*context*/, Stream /*stream*/) {}

  // Kernels that run one after the other. A graph is used by one thread at a time; updating or
  // destroying it leaves its earlier launches as they were.
  virtual absl::StatusOr<Graph> CreateGraph(absl::Span<const KernelLaunch> launches) = 0;
  virtual void DestroyGraph(Graph graph) = 0;
  virtual absl::Status UpdateGraph(Graph graph, size_t index, const KernelLaunch& launch) = 0;
  virtual absl::Status LaunchGraph(Graph graph, Stream stream) = 0;
  // Between these, launches and library calls in the stream do not run but make a graph, which is
  // not for UpdateGraph. Nothing else may enter the stream. Even a failed end leaves it usable.
  virtual absl::Status BeginCapture(Stream stream) = 0;
  virtual absl::StatusOr<Graph> EndCapture(Stream stream) = 0;

  // As CompileWithNvrtc.
  virtual absl::StatusOr<std::string> Compile(const std::string& source, int architecture) = 0;
  // Both may wait for all the work on the device. No stream or graph holds what is unloaded.
  virtual absl::StatusOr<LoadedKernel> LoadKernel(std::string image, const char* name) = 0;
  virtual void UnloadKernel(Module module) = 0;

  // Slow. NOT_FOUND if it is not installed.
  virtual absl::StatusOr<std::unique_ptr<Library>> OpenLibrary(Library::Kind kind) = 0;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_RUNTIME_H_
