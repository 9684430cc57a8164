// The only source that calls the CUDA runtime. That is linked statically and opens libcuda itself
// at the first call, so the program starts on a machine with no driver.
#include "kernels/cuda/system_runtime.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "kernels/cuda/codegen/nvrtc.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

// The errors after which, by their documentation, all further work fails until the process ends.
bool IsSticky(cudaError_t error) {
  switch (error) {
    case cudaErrorAssert:
    case cudaErrorContained:
    case cudaErrorContextIsDestroyed:
    case cudaErrorECCUncorrectable:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorMpsClientTerminated:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorTensorMemoryLeak: return true;
    default: return false;
  }
}

// Any call may return the sticky error of earlier, asynchronous work.
absl::Status Check(std::string_view call, cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the next library to ask on this thread would take it for its own.
  absl::StatusCode code = absl::StatusCode::kInternal;
  if (error == cudaErrorMemoryAllocation) code = absl::StatusCode::kResourceExhausted;
  if (IsSticky(error)) code = absl::StatusCode::kDataLoss;
  return {code, absl::StrCat(call, ": ", cudaGetErrorString(error))};
}

// For clean-up, where nothing can be done about a failure; a sticky one shows at the next call.
void Ignore(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

cudaStream_t Native(Stream stream) { return reinterpret_cast<cudaStream_t>(stream); }
cudaEvent_t Native(Event event) { return reinterpret_cast<cudaEvent_t>(event); }
cudaMemPool_t Native(Pool pool) { return reinterpret_cast<cudaMemPool_t>(pool); }

int CurrentDevice() {
  int ordinal = -1;
  Ignore(cudaGetDevice(&ordinal));
  return ordinal;
}

std::string Version(int number) { return absl::StrCat(number / 1000, ".", number % 1000 / 10); }

// Whether a kernel may start before the one ahead of it has ended, which saves most of a
// microsecond. Only code that was compiled for sm_90 or later waits in AwaitEarlierKernels. A
// device's first launch is of a built-in kernel, and no other is compiled for an earlier chip.
bool MayStartEarly(const void* function) {
  static std::array<std::atomic<int>, 64> versions;  // By device; 0 until it is known.
  const auto device = static_cast<size_t>(CurrentDevice());
  if (device >= versions.size()) return false;
  if (versions[device].load(std::memory_order_relaxed) == 0) {
    cudaFuncAttributes attributes{};
    Ignore(cudaFuncGetAttributes(&attributes, function));
    versions[device] = std::max(attributes.ptxVersion, 1);
  }
  return versions[device].load(std::memory_order_relaxed) >= 90;
}

// `*argument` must last as long as the result.
cudaKernelNodeParams NodeParameters(const KernelLaunch& launch, void** argument) {
  *argument = const_cast<void*>(launch.parameters);
  return {.func = const_cast<void*>(launch.function),
          .gridDim = dim3(launch.grid_x, launch.grid_y),
          .blockDim = dim3(launch.block),
          .sharedMemBytes = 0,
          .kernelParams = argument,
          .extra = nullptr};
}

}  // namespace

// An update names a node of the graph that was instantiated, so that one is kept too.
struct OpaqueGraph {
  ~OpaqueGraph() {
    // An executable graph that is in flight is freed once it completes.
    if (executable != nullptr) Ignore(cudaGraphExecDestroy(executable));
    if (source != nullptr) Ignore(cudaGraphDestroy(source));
  }

  cudaGraph_t source = nullptr;
  cudaGraphExec_t executable = nullptr;
  std::vector<cudaGraphNode_t> nodes;
};

// The driver may read the image again for as long as it is loaded.
struct OpaqueModule {
  ~OpaqueModule() {
    if (library != nullptr) Ignore(cudaLibraryUnload(library));
  }

  std::string image;
  cudaLibrary_t library = nullptr;
};

namespace {

class NvidiaRuntime final : public Runtime {
 public:
  absl::StatusOr<int> CountDevices() override {
    int driver = 0;  // Stays 0 if there is none.
    Ignore(cudaDriverGetVersion(&driver));
    if (driver == 0) return absl::InternalError("no NVIDIA driver is installed");
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver) {
      return absl::InternalError(absl::StrCat("the NVIDIA driver supports CUDA ", Version(driver),
                                              ", and this build needs ", Version(CUDART_VERSION),
                                              " (driver 580 or newer)"));
    }
    if (error == cudaErrorNoDevice || (error == cudaSuccess && count == 0)) {
      return absl::InternalError("the NVIDIA driver shows no GPU (see CUDA_VISIBLE_DEVICES)");
    }
    TD_RETURN_IF_ERROR(Check("the NVIDIA driver did not start", error));
    return count;
  }

  absl::StatusOr<GpuInfo> OpenDevice(int ordinal) override {
    // Creates the primary context, and fails if another process holds an exclusive GPU.
    TD_RETURN_IF_ERROR(Check("cudaSetDevice", cudaSetDevice(ordinal)));
    cudaDeviceProp properties{};
    TD_RETURN_IF_ERROR(
        Check("cudaGetDeviceProperties", cudaGetDeviceProperties(&properties, ordinal)));
    GpuInfo info{
        .model = absl::StrCat(properties.name, ", sm_", properties.major, properties.minor),
        .multiprocessors = properties.multiProcessorCount,
        .architecture = 10 * properties.major + properties.minor};
    if (properties.memoryPoolsSupported == 0 || properties.unifiedAddressing == 0) {
      return absl::InternalError(
          absl::StrCat(info.model, " lacks memory pools or unified addressing"));
    }
    size_t total = 0;
    TD_RETURN_IF_ERROR(Check("cudaMemGetInfo", cudaMemGetInfo(&info.free_bytes, &total)));
    return info;
  }

  // The current device belongs to the thread. One that has set none reads 0, and its first call
  // binds that device's context.
  void SetDevice(int ordinal) override {
    if (CurrentDevice() != ordinal) Ignore(cudaSetDevice(ordinal));
  }

  // Non-blocking, or it would take turns with whatever a library puts on the default stream.
  absl::StatusOr<Stream> CreateStream(bool urgent) override {
    int least = 0;
    int greatest = 0;
    Ignore(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    cudaStream_t stream = nullptr;
    TD_RETURN_IF_ERROR(Check(
        "cudaStreamCreate",
        cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? greatest : least)));
    return reinterpret_cast<Stream>(stream);
  }
  void DestroyStream(Stream stream) override { Ignore(cudaStreamDestroy(Native(stream))); }
  absl::Status Synchronize(Stream stream) override {
    return Check("cudaStreamSynchronize", cudaStreamSynchronize(Native(stream)));
  }

  // Events without a timestamp are the cheapest to record, query and wait for.
  absl::StatusOr<Event> CreateEvent() override {
    cudaEvent_t event = nullptr;
    TD_RETURN_IF_ERROR(
        Check("cudaEventCreate", cudaEventCreateWithFlags(&event, cudaEventDisableTiming)));
    return reinterpret_cast<Event>(event);
  }
  absl::StatusOr<Event> CreateTimedEvent() override {
    cudaEvent_t event = nullptr;
    TD_RETURN_IF_ERROR(Check("cudaEventCreate", cudaEventCreate(&event)));
    return reinterpret_cast<Event>(event);
  }
  void DestroyEvent(Event event) override { Ignore(cudaEventDestroy(Native(event))); }
  // The event and the stream must belong to one context.
  absl::Status Record(Event event, Stream stream) override {
    return Check("cudaEventRecord", cudaEventRecord(Native(event), Native(stream)));
  }
  // Success counts as a synchronisation: what the work wrote to mapped memory is then visible.
  absl::StatusOr<bool> Query(Event event) override {
    const cudaError_t error = cudaEventQuery(Native(event));
    if (error == cudaErrorNotReady) return false;
    TD_RETURN_IF_ERROR(Check("cudaEventQuery", error));
    return true;
  }
  // To about half a microsecond.
  absl::StatusOr<float> SecondsBetween(Event earlier, Event later) override {
    float milliseconds = 0;
    TD_RETURN_IF_ERROR(Check("cudaEventElapsedTime",
                             cudaEventElapsedTime(&milliseconds, Native(earlier), Native(later))));
    return milliseconds / 1000;
  }
  // Takes the event's state as of this call; a later record does not change the wait.
  absl::Status Wait(Stream stream, Event event) override {
    return Check("cudaStreamWaitEvent", cudaStreamWaitEvent(Native(stream), Native(event)));
  }

  // At every synchronisation a pool gives back what it holds above its release threshold, which
  // is 0 unless raised.
  absl::StatusOr<Pool> CreatePool(size_t keep_bytes) override {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {.type = cudaMemLocationTypeDevice, .id = CurrentDevice()};
    cudaMemPool_t pool = nullptr;
    TD_RETURN_IF_ERROR(Check("cudaMemPoolCreate", cudaMemPoolCreate(&pool, &properties)));
    uint64_t threshold = keep_bytes;
    const cudaError_t error =
        cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
    if (error != cudaSuccess) Ignore(cudaMemPoolDestroy(pool));
    TD_RETURN_IF_ERROR(Check("cudaMemPoolSetAttribute", error));
    return reinterpret_cast<Pool>(pool);
  }
  void DestroyPool(Pool pool) override { Ignore(cudaMemPoolDestroy(Native(pool))); }
  // Pools have their own access rights, which cudaDeviceEnablePeerAccess does not change.
  bool SharePool(Pool pool, int peer) override {
    int possible = 0;
    Ignore(cudaDeviceCanAccessPeer(&possible, peer, CurrentDevice()));
    const cudaMemAccessDesc access = {.location = {.type = cudaMemLocationTypeDevice, .id = peer},
                                      .flags = cudaMemAccessFlagsProtReadWrite};
    return possible != 0 && Check("", cudaMemPoolSetAccess(Native(pool), &access, 1)).ok();
  }
  // Another stream may use the memory only once this one is known to have passed the allocation.
  absl::StatusOr<std::byte*> Allocate(Pool pool, size_t bytes, Stream stream) override {
    void* data = nullptr;
    TD_RETURN_IF_ERROR(Check("cudaMallocFromPoolAsync",
                             cudaMallocFromPoolAsync(&data, bytes, Native(pool), Native(stream))));
    return static_cast<std::byte*>(data);
  }
  // Unlike cudaFree it waits for nothing: all uses on other streams must be over.
  absl::Status Free(std::byte* data, Stream stream) override {
    return Check("cudaFreeAsync", cudaFreeAsync(data, Native(stream)));
  }
  // Memory whose free the host has not seen complete may count as still in use.
  void TrimPool(Pool pool) override { Ignore(cudaMemPoolTrimTo(Native(pool), 0)); }

  // With unified addressing, and not write-combined, the GPU's address is the host's.
  absl::StatusOr<std::byte*> AllocatePinned(size_t bytes) override {
    void* data = nullptr;
    TD_RETURN_IF_ERROR(Check(
        "cudaHostAlloc", cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped)));
    return static_cast<std::byte*>(data);
  }
  void FreePinned(std::byte* data) override { Ignore(cudaFreeHost(data)); }

  // With a pageable end the call might block until the stream reached it, for ever if that hung.
  // A pinned end is read or written when the copy runs, not when this returns.
  absl::Status Copy(std::byte* to, const std::byte* from, size_t bytes, Stream stream) override {
    return Check("cudaMemcpyAsync",
                 cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Native(stream)));
  }
  // Not ordered with any work on the peer: the source must be complete already.
  absl::Status CopyFromPeer(std::byte* to, const std::byte* from, int peer, size_t bytes,
                            Stream stream) override {
    return Check("cudaMemcpyPeerAsync",
                 cudaMemcpyPeerAsync(to, CurrentDevice(), from, peer, bytes, Native(stream)));
  }
  absl::Status Fill(std::byte* to, uint8_t value, size_t bytes, Stream stream) override {
    return Check("cudaMemsetAsync", cudaMemsetAsync(to, value, bytes, Native(stream)));
  }
  // Copies the parameters before it returns. Blocks while the driver's queue of launches is full.
  absl::Status Launch(const KernelLaunch& launch, Stream stream) override {
    void* argument = const_cast<void*>(launch.parameters);
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {.gridDim = dim3(launch.grid_x, launch.grid_y),
                                       .blockDim = dim3(launch.block),
                                       .stream = Native(stream),
                                       .attrs = &early,
                                       .numAttrs = MayStartEarly(launch.function) ? 1U : 0U};
    return Check(launch.name, cudaLaunchKernelExC(&config, launch.function, &argument));
  }

  // Built node by node: capturing a stream would take in other threads' work on it.
  absl::StatusOr<Graph> CreateGraph(absl::Span<const KernelLaunch> launches) override {
    auto graph = std::make_unique<OpaqueGraph>();
    TD_RETURN_IF_ERROR(Check("cudaGraphCreate", cudaGraphCreate(&graph->source, 0)));
    for (const KernelLaunch& launch : launches) {
      void* argument = nullptr;
      const cudaKernelNodeParams parameters = NodeParameters(launch, &argument);
      const bool first = graph->nodes.empty();
      cudaGraphNode_t node = nullptr;
      TD_RETURN_IF_ERROR(
          Check("cudaGraphAddKernelNode",
                cudaGraphAddKernelNode(&node, graph->source, first ? nullptr : &graph->nodes.back(),
                                       first ? 0 : 1, &parameters)));
      graph->nodes.push_back(node);
    }
    TD_RETURN_IF_ERROR(
        Check("cudaGraphInstantiate", cudaGraphInstantiate(&graph->executable, graph->source)));
    return graph.release();
  }
  void DestroyGraph(Graph graph) override { delete graph; }
  // Affects only later launches.
  absl::Status UpdateGraph(Graph graph, size_t index, const KernelLaunch& launch) override {
    void* argument = nullptr;
    const cudaKernelNodeParams parameters = NodeParameters(launch, &argument);
    return Check(
        "cudaGraphExecKernelNodeSetParams",
        cudaGraphExecKernelNodeSetParams(graph->executable, graph->nodes[index], &parameters));
  }
  // Is ordered behind the graph's earlier launches as well as the stream's work.
  absl::Status LaunchGraph(Graph graph, Stream stream) override {
    return Check("cudaGraphLaunch", cudaGraphLaunch(graph->executable, Native(stream)));
  }
  // In the other modes a capture makes some calls fail, such as those that pin memory.
  absl::Status BeginCapture(Stream stream) override {
    return Check("cudaStreamBeginCapture",
                 cudaStreamBeginCapture(Native(stream), cudaStreamCaptureModeRelaxed));
  }
  absl::StatusOr<Graph> EndCapture(Stream stream) override {
    auto graph = std::make_unique<OpaqueGraph>();
    TD_RETURN_IF_ERROR(
        Check("cudaStreamEndCapture", cudaStreamEndCapture(Native(stream), &graph->source)));
    TD_RETURN_IF_ERROR(
        Check("cudaGraphInstantiate", cudaGraphInstantiate(&graph->executable, graph->source)));
    Ignore(cudaGraphDestroy(std::exchange(graph->source, nullptr)));
    return graph.release();
  }

  absl::StatusOr<std::string> Compile(const std::string& source, int architecture) override {
    return CompileWithNvrtc(source, architecture);
  }
  // A launch and a graph's node both take a cudaKernel_t in place of a function.
  absl::StatusOr<LoadedKernel> LoadKernel(std::string image, const char* name) override {
    auto module = std::make_unique<OpaqueModule>();
    module->image = std::move(image);
    TD_RETURN_IF_ERROR(Check("cudaLibraryLoadData",
                             cudaLibraryLoadData(&module->library, module->image.data(), nullptr,
                                                 nullptr, 0, nullptr, nullptr, 0)));
    cudaKernel_t kernel = nullptr;
    TD_RETURN_IF_ERROR(
        Check("cudaLibraryGetKernel", cudaLibraryGetKernel(&kernel, module->library, name)));
    // This brings it to the device, which its first launch would otherwise wait for.
    const void* function = kernel;
    cudaFuncAttributes attributes{};
    TD_RETURN_IF_ERROR(
        Check("cudaFuncGetAttributes", cudaFuncGetAttributes(&attributes, function)));
    return LoadedKernel{module.release(), function};
  }
  void UnloadKernel(Module module) override { delete module; }

  absl::StatusOr<std::unique_ptr<Library>> OpenLibrary(Library::Kind kind) override {
    return kind == Library::Kind::kCublasLt ? OpenCublasLt() : OpenCudnn();
  }
};

}  // namespace

Runtime& SystemRuntime() {
  static absl::NoDestructor<NvidiaRuntime> runtime;
  return *runtime;
}

}  // namespace tensord::cuda
