#include <cuda_runtime_api.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/emulation/test_gpu.h"

namespace tensord::testing {
namespace {

// Uses the default stream, on which copies to and from pageable memory are ordered with kernels.
class RealGpu final : public TestGpu {
 public:
  explicit RealGpu(int ordinal) : ordinal_(ordinal) {
    Use();
    Note("cudaGetDeviceProperties", cudaGetDeviceProperties(&properties_, ordinal));
    Note("cudaHostAlloc", cudaHostAlloc(&word_, sizeof(uint32_t), cudaHostAllocMapped));
  }
  ~RealGpu() override { cudaFreeHost(word_); }

  std::string name() const override {
    return absl::StrCat("cuda:", ordinal_, ", ", properties_.name, ", sm_", properties_.major,
                        properties_.minor);
  }
  bool emulated() const override { return false; }
  int multiprocessors() const override { return properties_.multiProcessorCount; }

  GpuMemory Allocate(size_t bytes) override {
    Use();
    void* memory = nullptr;
    const cudaError_t error = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
    if (error == cudaErrorMemoryAllocation) return nullptr;
    Note("cudaMalloc", error);
    // After another error the address is not used, but must not read as a lack of room.
    if (error != cudaSuccess) return {static_cast<std::byte*>(word_), [](std::byte*) {}};
    return {static_cast<std::byte*>(memory), cudaFree};
  }
  uint32_t* MappedWord() override { return static_cast<uint32_t*>(word_); }
  void Copy(void* to, const void* from, size_t bytes) override {
    if (Use() && bytes > 0) Note("cudaMemcpy", cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  }
  void Fill(std::byte* to, uint8_t value, size_t bytes) override {
    if (Use()) Note("cudaMemset", cudaMemset(to, value, bytes));
  }
  void Launch(const cuda::KernelLaunch& launch) override {
    void* arguments[] = {const_cast<void*>(launch.parameters)};
    if (!Use()) return;
    Note(launch.name, cudaLaunchKernel(launch.function, dim3(launch.grid_x, launch.grid_y),
                                       dim3(launch.block), arguments, 0, nullptr));
  }
  absl::Status Finish() override {
    Use();
    Note("cudaDeviceSynchronize", cudaDeviceSynchronize());
    return std::exchange(status_, absl::OkStatus());
  }

 private:
  // Makes this the thread's GPU, and tells whether all has gone well so far.
  bool Use() {
    Note("cudaSetDevice", cudaSetDevice(ordinal_));
    return status_.ok();
  }

  void Note(const char* call, cudaError_t error) {
    if (error == cudaSuccess) return;
    status_.Update(absl::InternalError(absl::StrCat(call, ": ", cudaGetErrorString(error))));
  }

  int ordinal_;
  cudaDeviceProp properties_ = {};
  void* word_ = nullptr;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<TestGpu>>> OpenTestGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess || count == 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "no GPU: ", cudaGetErrorString(error != cudaSuccess ? error : cudaErrorNoDevice)));
  }
  std::vector<std::unique_ptr<TestGpu>> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const absl::Status status = gpus.emplace_back(std::make_unique<RealGpu>(ordinal))->Finish();
    if (status.ok()) continue;
    return absl::InternalError(absl::StrCat("cuda:", ordinal, ": ", status.message()));
  }
  return gpus;
}

}  // namespace tensord::testing
