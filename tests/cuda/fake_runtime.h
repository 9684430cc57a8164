// A CUDA runtime with no GPU. Work is put off until somebody waits for it, and then one thread runs
// it, taking the streams in a seeded random order. What CUDA leaves undefined is a violation.
#ifndef TENSORD_TESTS_CUDA_FAKE_RUNTIME_H_
#define TENSORD_TESTS_CUDA_FAKE_RUNTIME_H_

#include <functional>
#include <memory>
#include <string>

#include "kernels/cuda/runtime.h"
#include "tests/cuda/fake_library.h"

namespace tensord::testing {

struct FakeOptions {
  int gpus = 2;
  size_t memory_bytes = size_t{1} << 30;  // Of each.
  uint64_t seed = 1;
  bool peer_access = true;

  // A copy of exactly this many bytes is refused; ruins its GPU when it runs; never ends; or takes
  // a second. Size picks out one request however the threads interleave.
  size_t failed_copy = 0;
  size_t sticky_copy = 0;
  size_t hung_copy = 0;
  size_t slow_copy = 0;
  // Another process holds this much of each GPU, though it was free at the start.
  size_t stolen_bytes = 0;
  // This GPU cannot launch kernels.
  int unsupported_gpu = -1;
  // Acts as if the caller had left out every Wait.
  bool drop_waits = false;
  // Every capture fails at its end.
  bool failed_captures = false;

  // Stands in for NVRTC, which is absent without it: gives the emulated kernel for a source.
  std::function<absl::StatusOr<const void*>(const std::string& source)> compile;
  FakeLibraryMode libraries = FakeLibraryMode::kAbsent;

  // Called with the fake's lock held. Without it, a violation ends the process with status 70.
  std::function<void(const std::string&)> on_violation;
};

class FakeRuntime : public cuda::Runtime {
 public:
  struct Counts {
    int launches = 0;            // Outside graphs.
    int generated_launches = 0;  // Inside them too.
    int library_calls = 0;
    int loaded_kernels = 0;  // Now.
    int graph_launches = 0;
    int captures = 0;
    int copies = 0;
    int peer_copies = 0;
    int allocations = 0;  // Pinned ones too.
    size_t gpu_bytes = 0;
    size_t pinned_bytes = 0;
    int handles = 0;  // Streams, events, pools, graphs and modules that exist.
  };

  static std::unique_ptr<FakeRuntime> Create(FakeOptions options);

  // While paused, no stream moves.
  virtual void SetPaused(bool paused) = 0;
  // Lets slow and hung copies go on.
  virtual void EndDelays() = 0;
  virtual Counts counts() = 0;
};

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_FAKE_RUNTIME_H_
