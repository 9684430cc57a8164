// Puts the fake where NVIDIA's runtime would be. docs/gpu.md lists the variables that set it up.
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "kernels/cuda/system_runtime.h"
#include "tests/cuda/fake_runtime.h"

namespace tensord::cuda {
namespace {

template <typename Number>
void ReadVariable(const char* name, Number& value) {
  const char* text = std::getenv(name);
  if (text == nullptr) return;
  uint64_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) {
    std::fprintf(stderr, "%s must be a whole number\n", name);
    std::_Exit(2);
  }
  value = static_cast<Number>(number);
}

testing::FakeOptions FromEnvironment() {
  testing::FakeOptions options;
  ReadVariable("EMULATED_GPUS", options.gpus);
  ReadVariable("EMULATED_GPU_BYTES", options.memory_bytes);
  ReadVariable("EMULATED_GPU_SEED", options.seed);
  ReadVariable("EMULATED_GPU_PEER_ACCESS", options.peer_access);
  ReadVariable("EMULATED_GPU_FAILED_COPY", options.failed_copy);
  ReadVariable("EMULATED_GPU_STICKY_COPY", options.sticky_copy);
  ReadVariable("EMULATED_GPU_HUNG_COPY", options.hung_copy);
  ReadVariable("EMULATED_GPU_SLOW_COPY", options.slow_copy);
  ReadVariable("EMULATED_GPU_DROP_WAITS", options.drop_waits);
  return options;
}

}  // namespace

Runtime& SystemRuntime() {
  static Runtime* const kRuntime = testing::FakeRuntime::Create(FromEnvironment()).release();
  return *kRuntime;
}

}  // namespace tensord::cuda
