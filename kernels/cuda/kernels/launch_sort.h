// SortRows, which Scatter and Nearest use too.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_SORT_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_SORT_H_

#include "kernels/cuda/kernels/launcher.h"

namespace tensord::cuda {

// The first k of each row, with the meaning and the limits of SortRows.
struct RowSort {
  DType dtype;
  int64_t rows;
  int64_t length;
  int64_t k;
  bool descending = false;
  int bits = 32;  // Elements of 4 bytes differ only in this many of their lowest bits.

  size_t scratch_bytes() const;
  // `positions` may be null.
  void Launch(const Launcher& launcher, const std::byte* x, std::byte* values, int64_t* positions,
              std::byte* scratch) const;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LAUNCH_SORT_H_
