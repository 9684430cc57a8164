// What the code that turns each primitive into launches shares.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_LAUNCHER_H_
#define TENSORD_KERNELS_CUDA_KERNELS_LAUNCHER_H_

#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels/parameters.h"
#include "kernels/cuda/launch.h"

namespace tensord::cuda {

// About what keeps a large GPU busy. Plans use this rather than the GPU's own size, so that the
// order of a sum depends only on the step.
inline constexpr int64_t kManyThreads = int64_t{1} << 17;

struct Grid {
  int64_t x = 1;  // What would cover the work at once; kernels loop if they get less.
  int64_t y = 1;
  int block = kBlock;
};

struct Launcher {
  const Step& step;
  const StepContext& context;
  absl::FunctionRef<void(const KernelLaunch&)> sink;

  Guard guard() const { return {context.fault, context.step}; }

  template <typename Parameters>
  void Launch(const char* name, const void* function, Grid grid, const Parameters& p) const {
    // Many short blocks keep memory busier than a few that stay and loop.
    constexpr int64_t kBlocksPerMultiprocessor = 4096;
    const int64_t most = kBlocksPerMultiprocessor * context.multiprocessors;
    sink({.name = name,
          .function = function,
          .grid_x = static_cast<uint32_t>(std::clamp<int64_t>(grid.x, 1, most)),
          .grid_y = static_cast<uint32_t>(grid.y),
          .block = static_cast<uint32_t>(grid.block),
          .parameters = &p,
          .parameter_bytes = sizeof(p)});
  }
};

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The smallest s for which 2^s is at least n, which is positive.
inline int ShiftFor(int64_t n) { return static_cast<int>(std::bit_width<uint64_t>(n - 1)); }

// What an array takes of scratch memory, so that the next one is aligned too.
inline size_t ArrayBytes(size_t count, size_t element_bytes) {
  return SaturatingAdd(SaturatingMul(count, element_bytes), kWidestWord - 1) / kWidestWord *
         kWidestWord;
}

inline uint64_t Address(const std::byte* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// The widest word that divides every address and size that was ORed into `bits`.
inline int64_t WordBytes(uint64_t bits) {
  return int64_t{1} << std::countr_zero(bits | uint64_t{kWidestWord});
}

// `value` is positive.
inline Divisor MakeDivisor(int64_t value) {
  const auto divisor = static_cast<uint64_t>(value);
  const auto shift = static_cast<uint32_t>(std::bit_width(divisor - 1));
  const auto magic = static_cast<uint64_t>((__uint128_t{1} << (63 + shift)) / divisor) + 1;
  const int64_t tile_magic = CeilDiv(int64_t{1} << 31, std::min<int64_t>(value, kLargestTile));
  return {value, magic, shift, static_cast<uint32_t>(tile_magic)};
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_LAUNCHER_H_
