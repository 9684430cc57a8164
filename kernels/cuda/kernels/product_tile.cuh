// The product of two tiles through shared memory, by a block of kBlock threads. Sums are float,
// double, uint32_t or uint64_t.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_PRODUCT_TILE_H_
#define TENSORD_KERNELS_CUDA_KERNELS_PRODUCT_TILE_H_

#include <cmath>

#include "kernels/cuda/kernels/contraction_parameters.h"
#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {

// Element `i` of an operand whose sums are T. Only float stands for several dtypes.
template <typename T>
TENSORD_DEVICE T LoadTerm(DType dtype, const std::byte* data, int64_t i) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype != DType::kFloat32) {
      const uint16_t bits = LoadReadOnly(As<uint16_t>(data) + i);
      return dtype == DType::kFloat16 ? ConvertElement<float>(Float16{bits})
                                      : ConvertElement<float>(BFloat16{bits});
    }
  }
  return LoadReadOnly(As<T>(data) + i);
}

template <typename T>
TENSORD_DEVICE void StoreSum(DType dtype, std::byte* data, int64_t i, T sum) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == DType::kFloat16) return Store(As<Float16>(data) + i, ConvertElement<Float16>(sum));
    if (dtype == DType::kBFloat16) {
      return Store(As<BFloat16>(data) + i, ConvertElement<BFloat16>(sum));
    }
  }
  Store(As<T>(data) + i, sum);
}

template <typename T>
TENSORD_DEVICE T MultiplyAdd(T x, T y, T sum) {
  if constexpr (std::is_same_v<T, float>) {
    return fmaf(x, y, sum);
  } else if constexpr (std::is_same_v<T, double>) {
    return fma(x, y, sum);
  } else {
    return x * y + sum;
  }
}

// A thread's share of a tile is a square of this side. The kRowThreads that share its rows are
// neighbours in a warp.
inline constexpr int kShare = 4;
inline constexpr int kRowThreads = kProductTile / kShare;
static_assert(kRowThreads * kRowThreads == kBlock);

TENSORD_DEVICE int TileRow(int i) {
  return static_cast<int>(threadIdx.x) / kRowThreads * kShare + i;
}
TENSORD_DEVICE int TileColumn(int j) {
  return static_cast<int>(threadIdx.x) % kRowThreads + j * kRowThreads;
}

template <typename T>
struct TileSums {
  T at[kShare * kShare] = {};  // [i * kShare + j]

  // Hands them out in order, to a loop that is not unrolled and so could not index registers.
  TENSORD_DEVICE T Next() {
    const T first = at[0];
    TENSORD_UNROLL
    for (int n = 1; n < kShare * kShare; ++n) at[n - 1] = at[n];
    return first;
  }
};

inline constexpr int kSliceDepth = 16;

template <typename T>
struct alignas(16) Slices {
  // Padded, so that threads which run along the depth write to different banks.
  T x[kSliceDepth][kProductTile + 4];
  T y[kSliceDepth][kProductTile + 4];
};

// How a tile reads one of its factors: `load(i, k)` for i below `size`, which counts the rows of
// the left one and the columns of the right one.
template <typename Load>
struct Factor {
  int64_t size;
  bool along_depth;  // Whether neighbours in memory differ in k, rather than in i.
  Load load;

  template <typename T>
  TENSORD_DEVICE void Fill(int64_t first, int64_t depth,
                           T (&slice)[kSliceDepth][kProductTile + 4]) const {
    T terms[kShare];
    TENSORD_UNROLL
    for (int n = 0; n < kShare; ++n) {
      terms[n] = Side(n) < size && first + Deep(n) < depth ? load(Side(n), first + Deep(n)) : T{0};
    }
    TENSORD_UNROLL
    for (int n = 0; n < kShare; ++n) slice[Deep(n)][Side(n)] = terms[n];
  }

  TENSORD_DEVICE int Side(int n) const {
    const int place = static_cast<int>(threadIdx.x) + n * kBlock;
    return along_depth ? place / kSliceDepth : place % kProductTile;
  }
  TENSORD_DEVICE int Deep(int n) const {
    const int place = static_cast<int>(threadIdx.x) + n * kBlock;
    return along_depth ? place % kSliceDepth : place / kProductTile;
  }
};

template <typename Load>
TENSORD_DEVICE Factor<Load> MakeFactor(int64_t size, bool along_depth, Load load) {
  return {size, along_depth, load};
}

// sums += x y. Every thread of the block calls it. It ends with a barrier, if `depth` is not 0.
template <typename T, typename X, typename Y>
TENSORD_DEVICE void AddTileProduct(const X& x, const Y& y, int64_t depth, TileSums<T>& sums) {
  Slices<T>& slices = Shared<Slices<T>>();
  TENSORD_NO_UNROLL
  for (int64_t first = 0; first < depth; first += kSliceDepth) {
    x.Fill(first, depth, slices.x);
    y.Fill(first, depth, slices.y);
    __syncthreads();
    // Short sums of their own keep a long one accurate.
    TileSums<T> part;
    if (TileRow(0) < x.size && TileColumn(0) < y.size) {
      TENSORD_UNROLL
      for (int k = 0; k < kSliceDepth; ++k) {
        TENSORD_UNROLL
        for (int n = 0; n < kShare * kShare; ++n) {
          part.at[n] = MultiplyAdd(slices.x[k][TileRow(n / kShare)],
                                   slices.y[k][TileColumn(n % kShare)], part.at[n]);
        }
      }
    }
    TENSORD_UNROLL
    for (int n = 0; n < kShare * kShare; ++n) sums.at[n] += part.at[n];
    __syncthreads();
  }
}

// Takes the remainder by `by` out of `number`, and leaves the quotient.
TENSORD_DEVICE int64_t TakeDigit(int64_t& number, const Divisor& by) {
  const int64_t quotient = Divide(number, by);
  const int64_t digit = number - quotient * by.value;
  number = quotient;
  return digit;
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_PRODUCT_TILE_H_
