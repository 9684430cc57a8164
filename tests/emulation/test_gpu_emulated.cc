#include <cstring>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/emulation/grid.h"
#include "tests/emulation/test_gpu.h"
#include "tests/emulation/thread.h"

namespace tensord::testing {
namespace {

class EmulatedGpu final : public TestGpu {
 public:
  std::string name() const override { return "emulation on the CPU, not a GPU"; }
  bool emulated() const override { return true; }
  int multiprocessors() const override { return 2; }

  GpuMemory Allocate(size_t bytes) override {
    static constexpr std::align_val_t kAlignment{256};
    return {static_cast<std::byte*>(::operator new(bytes, kAlignment, std::nothrow)),
            [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
  }
  uint32_t* MappedWord() override { return &word_; }
  void Copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void Fill(std::byte* to, uint8_t value, size_t bytes) override { std::memset(to, value, bytes); }
  void Launch(const cuda::KernelLaunch& launch) override {
    status_.Update(emulation::RunKernel(launch, ++seed_));
    if (emulation::place.awaits < uint64_t{launch.grid_x} * launch.grid_y * launch.block) {
      status_.Update(absl::InternalError(
          absl::StrCat(launch.name, ": a thread did not wait for earlier kernels")));
    }
  }
  absl::Status Finish() override { return std::exchange(status_, absl::OkStatus()); }

 private:
  uint32_t word_ = 0;
  uint64_t seed_ = 0;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<TestGpu>>> OpenTestGpus() {
  std::vector<std::unique_ptr<TestGpu>> gpus;
  gpus.push_back(std::make_unique<EmulatedGpu>());
  return gpus;
}

}  // namespace tensord::testing
