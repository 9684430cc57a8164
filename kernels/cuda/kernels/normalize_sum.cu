#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/normalize_sum.h"
#include "kernels/graph/primitives/line_math.h"

namespace tensord::cuda {
namespace {

constexpr int kQuads = kSummedByThread / 4;
constexpr int kMostThreads = NormalizeSum::kLongest / kSummedByThread;
using Quad = Pack<float, 4>;
using Sums = PowerSums<float>;

template <typename T>
TENSORD_DEVICE Pack<T, 4> Read(const NormalizeSumParameters& p, const std::byte* data, int64_t at) {
  const T* from = As<T>(data) + at;
  if (p.in_quads) return LoadReadOnly(reinterpret_cast<const Pack<T, 4>*>(from));
  return {{Load(from), Load(from + 1), Load(from + 2), Load(from + 3)}};
}

template <typename T>
TENSORD_DEVICE void Write(const NormalizeSumParameters& p, std::byte* data, int64_t at,
                          const Quad& values) {
  if (data == nullptr) return;
  Pack<T, 4> y;
  TENSORD_UNROLL
  for (int e = 0; e < 4; ++e) y.lanes[e] = ConvertElement<T>(values.lanes[e]);
  if (p.in_quads) return Store(reinterpret_cast<Pack<T, 4>*>(As<T>(data) + at), y);
  TENSORD_UNROLL
  for (int e = 0; e < 4; ++e) Store(As<T>(data) + at + e, y.lanes[e]);
}

// A row's two sums take turns with these, so one barrier each will do.
struct WarpSums {
  Sums of[2][kMostThreads / 32];
};

TENSORD_DEVICE Sums SumOfBlock(const Quad (&x)[kQuads], Sums* of_warps) {
  Sums sums = {0, 0};
  TENSORD_UNROLL
  for (int n = 0; n < kSummedByThread; ++n) {
    const float value = x[n / 4].lanes[n % 4];
    sums = {sums.plain + value, fmaf(value, value, sums.squares)};
  }
  TENSORD_UNROLL
  for (int flip = 1; flip < 32; flip *= 2) {
    sums.plain += __shfl_xor_sync(~0U, sums.plain, flip);
    sums.squares += __shfl_xor_sync(~0U, sums.squares, flip);
  }
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sums;
  __syncthreads();
  sums = of_warps[0];
  TENSORD_NO_UNROLL
  for (uint32_t warp = 1; warp < blockDim.x / 32; ++warp) {
    sums = {sums.plain + of_warps[warp].plain, sums.squares + of_warps[warp].squares};
  }
  return sums;
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads, 1)
    AddAndNormalize(const __grid_constant__ NormalizeSumParameters p) {
  if (Skipped(p.guard)) return;
  WarpSums& shared = Shared<WarpSums>();
  const auto count = static_cast<float>(p.length);
  const auto column = [](int j) { return static_cast<int>(4 * (threadIdx.x + j * blockDim.x)); };
  TENSORD_NO_UNROLL
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const int64_t start = row * p.length;
    Pack<T, 4> added[kQuads] = {};
    Quad x[kQuads] = {};
    TENSORD_UNROLL
    for (int j = 0; j < kQuads; ++j) {
      if (column(j) >= p.length) continue;
      added[j] = Read<T>(p, p.x, start + column(j));
      x[j] = Read<float>(p, p.residual, start + column(j));
    }
    TENSORD_UNROLL
    for (int j = 0; j < kQuads; ++j) {
      TENSORD_UNROLL
      for (int e = 0; e < 4; ++e) x[j].lanes[e] += ConvertElement<float>(added[j].lanes[e]);
      if (column(j) < p.length) Write<float>(p, p.sum, start + column(j), x[j]);
    }

    const float mean = SumOfBlock(x, shared.of[0]).plain / count;
    TENSORD_UNROLL
    for (int n = 0; n < kSummedByThread; ++n) {
      if (p.op.norm == Norm::kStandard && column(n / 4) < p.length) x[n / 4].lanes[n % 4] -= mean;
    }
    const Spread<float> spread = SpreadOf(p.op, SumOfBlock(x, shared.of[1]), count);

    TENSORD_UNROLL
    for (int j = 0; j < kQuads; ++j) {
      if (column(j) >= p.length) continue;
      const Quad scale = Read<float>(p, p.scale, column(j));
      const Quad bias = p.bias != nullptr ? Read<float>(p, p.bias, column(j)) : Quad{};
      TENSORD_UNROLL
      for (int e = 0; e < 4; ++e) {
        float& y = x[j].lanes[e];
        y = (y - spread.rest) * spread.inverse * scale.lanes[e] + bias.lanes[e];
      }
      Write<T>(p, p.narrow, start + column(j), x[j]);
      Write<float>(p, p.wide, start + column(j), x[j]);
    }
  }
}

}  // namespace

const void* NormalizeSumKernel(DType dtype) {
  if (dtype == DType::kFloat16) return Entry<AddAndNormalize<Float16>>();
  return Entry<AddAndNormalize<BFloat16>>();
}

}  // namespace tensord::cuda
