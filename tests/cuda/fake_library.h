// cuBLASLt and cuDNN for the fake runtime: plain loops that follow their definitions.
#ifndef TENSORD_TESTS_CUDA_FAKE_LIBRARY_H_
#define TENSORD_TESTS_CUDA_FAKE_LIBRARY_H_

#include <functional>
#include <vector>

#include "kernels/cuda/libraries/library.h"
#include "tests/cuda/hazards.h"

namespace tensord::testing {

enum class FakeLibraryMode : uint8_t {
  kAbsent,
  kRight,
  kRoundsToTf32,
  kIgnoresBatchStrides,  // And dilations.
  kRectifiesNan,         // Its ReLU gives 0 for one.
  kCannotFinish,         // It has no algorithm with a bias, an addend or a ReLU.
  kTakesNothing,
  kFailsOnLargeOutputs,  // Of more than kLargeFakeOutput elements, which no trial has.
};

inline constexpr int64_t kLargeFakeOutput = 4000;

using EnqueueFakeCall = std::function<void(cuda::Stream stream, std::vector<Hazards::Access> uses,
                                           const std::function<void()>& work)>;

absl::StatusOr<std::unique_ptr<cuda::Library>> OpenFakeLibrary(FakeLibraryMode mode,
                                                               EnqueueFakeCall enqueue);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_FAKE_LIBRARY_H_
