// For operators that lower to a few steps for each time step.
#ifndef TENSORD_KERNELS_OPS_UNROLLING_H_
#define TENSORD_KERNELS_OPS_UNROLLING_H_

#include <cstdint>

#include "kernels/tensor/error.h"

namespace tensord {

// Binding cannot be cancelled, so too long a sequence is refused before any of it is unrolled.
inline absl::Status CheckUnrolling(int64_t time_steps) {
  constexpr int64_t kMost = 16384;
  if (time_steps <= kMost) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the sequence has ", time_steps,
                                                   " steps, but one node takes at most ", kMost,
                                                   "; run it in parts, and pass the state on"));
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_OPS_UNROLLING_H_
