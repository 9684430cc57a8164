// The small steps on which a library must agree with the plain kernels before it is trusted. Their
// data is seeded, since a client's may be too ill-conditioned to compare.
#ifndef TENSORD_KERNELS_CUDA_LIBRARIES_TRIALS_H_
#define TENSORD_KERNELS_CUDA_LIBRARIES_TRIALS_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/cuda/libraries/library_step.h"

namespace tensord::cuda {

// Between them they have every layout and option, with no two sizes alike. An input is no longer
// than kTrialElements, and is all that its slot holds.
std::vector<Step> TrialSteps(LibraryUse use, DType dtype);
inline constexpr size_t kTrialElements = 16384;

// Between -1 and 1, with all their bits in use. For a trial with a ReLU, the first is a NaN.
std::vector<std::byte> TrialValues(const Step& trial, size_t count);

// OK, or the first difference beyond rounding. Products in TF32 are well beyond it.
absl::Status CompareTrial(DType dtype, absl::Span<const std::byte> library,
                          absl::Span<const std::byte> plain);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_LIBRARIES_TRIALS_H_
