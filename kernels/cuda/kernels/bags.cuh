// The arithmetic and the bags of GatherReduce, which its two kernels share.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_BAGS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_BAGS_H_

#include <cmath>

#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {

// What elements of type T are reduced in.
template <typename T>
using Accumulator =
    std::conditional_t<kIsFloat<T>, std::conditional_t<sizeof(T) == 8, double, float>,
                       std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

// Integers wrap.
template <typename A>
TENSORD_DEVICE A Add(A a, A b) {
  if constexpr (kIsFloat<A>) {
    return a + b;
  } else {
    return static_cast<A>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  }
}

template <typename A>
TENSORD_DEVICE A MultiplyAdd(A a, A b, A sum) {
  if constexpr (kIsFloat<A>) {
    return std::fma(a, b, sum);
  } else {
    return Add(static_cast<A>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b)), sum);
  }
}

// NaN wins.
template <typename A>
TENSORD_DEVICE A Greatest(A best, A x) {
  if constexpr (kIsFloat<A>) {
    return (x > best) | std::isnan(x) ? x : best;
  } else {
    return x > best ? x : best;
  }
}

template <typename A>
TENSORD_DEVICE A Identity(bool is_max) {
  if constexpr (kIsFloat<A>) {
    return is_max ? static_cast<A>(-INFINITY) : A{0};
  } else {
    return is_max ? kLowest<A> : A{0};
  }
}

// The result, from the sum or the maximum of `rows` rows.
template <typename A>
TENSORD_DEVICE A Finished(Reduction reduction, A total, int64_t rows) {
  using Real = std::conditional_t<kIsFloat<A>, A, double>;
  if (rows == 0) return 0;
  if (reduction == Reduction::kMean) return total / static_cast<A>(rows);
  if (reduction == Reduction::kSqrt && rows > 1) {
    return ConvertElement<A>(static_cast<Real>(total) / std::sqrt(static_cast<Real>(rows)));
  }
  return reduction == Reduction::kMin ? Reversed(total) : total;
}

TENSORD_DEVICE Range BagIds(const GatherReduceParameters& p, int64_t bag) {
  if (p.offsets.count == 0) return {bag * p.bag_length, (bag + 1) * p.bag_length};
  int64_t ends[2];
  LoadIndices(p.offsets, bag, [](int n) { return n; }, ends);
  return Segment(ends[0], ends[1], p.lookup.ids.count);
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_BAGS_H_
