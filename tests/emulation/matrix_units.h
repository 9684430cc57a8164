// The names of kernels/cuda/kernels/matrix_units.cuh, for the host compiler.
#ifndef TENSORD_TESTS_EMULATION_MATRIX_UNITS_H_
#define TENSORD_TESTS_EMULATION_MATRIX_UNITS_H_

#include <array>
#include <limits>
#include <vector>

#include "kernels/tensor/element.h"
#include "tests/emulation/dialect.h"

namespace tensord::cuda {

inline constexpr bool kHasTensorCores = true;

// What an emulated thread has under way, or shows to its warp.
struct LaneState {
  using Bytes = std::array<uint8_t, 16>;

  std::vector<std::pair<Bytes*, Bytes>> copies;
  const void* row = nullptr;
  float x[4][2] = {};
  float y[2][2] = {};
};

// Of a lane of the running thread's warp. A host thread runs one block at a time.
inline LaneState& StateOf(uint32_t lane = threadIdx.x % emulation::kWarpSize) {
  static thread_local std::vector<LaneState> states(1024);
  return states[threadIdx.x - threadIdx.x % emulation::kWarpSize + lane];
}

// Until it is awaited, the target holds NaNs.
inline void StartCopy(void* to, const void* from, bool zeros) {
  using Bytes = LaneState::Bytes;
  StateOf().copies.emplace_back(static_cast<Bytes*>(to),
                                zeros ? Bytes{} : Load(static_cast<const Bytes*>(from)));
  std::memset(to, 0xff, sizeof(Bytes));
}

inline void AwaitCopies() {
  for (const auto& [to, bytes] : StateOf().copies) Store(to, bytes);
  StateOf().copies.clear();
}

inline void LoadColumns(const void* row, uint32_t (&pairs)[4]) {
  using Row = std::array<uint16_t, 8>;
  const uint32_t lane = threadIdx.x % emulation::kWarpSize;
  StateOf().row = row;
  __syncwarp();
  for (uint32_t i = 0; i < 4; ++i) {
    const auto element = [&](uint32_t r) -> uint32_t {
      return Load(static_cast<const Row*>(StateOf(8 * i + r).row))[lane / 4];
    };
    pairs[i] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
  }
  __syncwarp();
}

template <typename T>
void MultiplyTiles(const uint32_t (&x)[4], uint32_t y0, uint32_t y1, float* upper, float* lower) {
  const auto show = [](uint32_t pair, float (&to)[2]) {
    to[0] = ConvertElement<float>(T{static_cast<uint16_t>(pair)});
    to[1] = ConvertElement<float>(T{static_cast<uint16_t>(pair >> 16)});
  };
  LaneState& own = StateOf();
  for (int i = 0; i < 4; ++i) show(x[i], own.x[i]);
  show(y0, own.y[0]);
  show(y1, own.y[1]);
  __syncwarp();
  const LaneState* warp = &StateOf(0);
  const uint32_t lane = threadIdx.x % emulation::kWarpSize;
  for (uint32_t k = 0; k < 16; ++k) {
    const LaneState& row = warp[lane / 4 * 4 + k % 8 / 2];
    for (uint32_t e = 0; e < 2; ++e) {
      const float y = warp[(lane % 4 * 2 + e) * 4 + k % 8 / 2].y[k / 8][k % 2];
      upper[e] += row.x[k / 8 * 2][k % 2] * y;
      lower[e] += row.x[k / 8 * 2 + 1][k % 2] * y;
    }
  }
  __syncwarp();
}

template <typename T>
uint32_t RoundPair(float first, float second) {
  return ConvertElement<T>(first).bits | uint32_t{ConvertElement<T>(second).bits} << 16;
}

inline float QuickExp2(float x) {
  const float y = exp2f(x);
  return y < std::numeric_limits<float>::min() ? 0 : y;
}

}  // namespace tensord::cuda

#endif  // TENSORD_TESTS_EMULATION_MATRIX_UNITS_H_
