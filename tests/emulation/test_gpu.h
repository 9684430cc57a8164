// Runs bindings straight on the kernels, with none of the server's streams or pools in between, on
// a real GPU or an emulated one.
#ifndef TENSORD_TESTS_EMULATION_TEST_GPU_H_
#define TENSORD_TESTS_EMULATION_TEST_GPU_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/cuda/kernel.h"
#include "tests/kernels/cases.h"

namespace tensord::testing {

using GpuMemory = std::shared_ptr<std::byte>;

// For one thread. Calls take effect in order, and a failure is kept for Finish.
class TestGpu {
 public:
  virtual ~TestGpu() = default;

  virtual std::string name() const = 0;
  virtual bool emulated() const = 0;
  virtual int multiprocessors() const = 0;

  // Exactly that many bytes, so that a sanitizer sees any access past them. Null if there is no
  // room.
  virtual GpuMemory Allocate(size_t bytes) = 0;
  // Memory that the host reads and writes directly.
  virtual uint32_t* MappedWord() = 0;
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;
  virtual void Fill(std::byte* to, uint8_t value, size_t bytes) = 0;
  virtual void Launch(const cuda::KernelLaunch& launch) = 0;
  // Waits, and returns the first failure since the last call.
  virtual absl::Status Finish() = 0;
};

// Every visible GPU, or why there is none. What a program links decides whether they are real.
absl::StatusOr<std::vector<std::unique_ptr<TestGpu>>> OpenTestGpus();

inline constexpr uint32_t kAnyGrid = ~uint32_t{0};

// Runs the steps over slots in GPU memory, and returns OK or DescribeFault's status. A small
// `most_blocks` makes kernels loop, as they otherwise do only over gigabytes.
absl::Status RunOnGpu(TestGpu& gpu, const Binding& binding, absl::Span<const GpuMemory> slots,
                      uint32_t most_blocks = kAnyGrid);

// The same, for CheckCase.
RunSteps StepsOn(TestGpu& gpu, uint32_t most_blocks = kAnyGrid);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_EMULATION_TEST_GPU_H_
