// The instructions of tiled kernels: copies to shared memory that need no register, and the tensor
// cores. The tests give these names another meaning, as they do those of dialect.cuh.
//
// In the tensor cores' operands, lane 4 g + t of a warp holds pairs of neighbouring elements.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_MATRIX_UNITS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_MATRIX_UNITS_H_

#include "kernels/cuda/kernels/tiles.cuh"

#ifndef __CUDACC__
#include "tests/emulation/matrix_units.h"
#else

namespace tensord::cuda {

// Without them, MultiplyTiles and RoundPair must not be used.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool kHasTensorCores = false;
#else
inline constexpr bool kHasTensorCores = true;
#endif

TENSORD_DEVICE uint32_t SharedAddress(const void* address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}

// Starts to copy 16 aligned bytes from global to shared memory; or zeros, without reading `from`.
TENSORD_DEVICE void StartCopy(void* to, const void* from, bool zeros) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)), "l"(from),
               "r"(zeros ? 0 : 16)
               : "memory");
#else
  Store(static_cast<Word<16>*>(to),
        zeros ? Word<16>{} : LoadReadOnly(static_cast<const Word<16>*>(from)));
#endif
}

// Waits for this thread's copies.
TENSORD_DEVICE void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Loads four 8x8 matrices of half floats from shared memory. Lane 8 i + r names row r of matrix i,
// and pairs[i] gets rows 2 t and 2 t + 1 of its column g.
TENSORD_DEVICE void LoadColumns(const void* row, uint32_t (&pairs)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// sums [16, 8] += x [16, 16] y [16, 8], by the whole warp. x[i] is in row g + 8 (i % 2), from
// column 2 t + 8 (i / 2) on. y0 and y1 are in column g, from rows 2 t and 2 t + 8 on. `upper` and
// `lower` are columns 2 t and 2 t + 1 of rows g and g + 8.
template <typename T>
TENSORD_DEVICE void MultiplyTiles(const uint32_t (&x)[4], uint32_t y0, uint32_t y1, float* upper,
                                  float* lower) {
#define TENSORD_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])       \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y0), "r"(y1))
  if constexpr (std::is_same_v<T, Float16>) {
    TENSORD_MMA("f16");
  } else {
    TENSORD_MMA("bf16");
  }
#undef TENSORD_MMA
}

template <typename T>
TENSORD_DEVICE uint32_t RoundPair(float first, float second) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

// Within 2 units in the last place. A subnormal result is 0.
TENSORD_DEVICE float QuickExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace tensord::cuda

#endif  // __CUDACC__
#endif  // TENSORD_KERNELS_CUDA_KERNELS_MATRIX_UNITS_H_
