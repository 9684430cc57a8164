// Reductions, scans, softmax and normalisation. All are bound by memory, so the operation is a
// parameter rather than an instance of its own.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/teams.cuh"

namespace tensord::cuda {
namespace {

template <typename T>
TENSORD_DEVICE T SumOf(const T (&parts)[kLineLoads]) {
  return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

template <typename T>
__global__ void __launch_bounds__(kBlock) FoldLines(const __grid_constant__ FoldLinesParameters p) {
  if (Skipped(p.guard)) return;
  const auto join = [&](T x, T y) { return JoinPlain(p.op, x, y); };
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const T identity = JoinIdentity<T>(p.op);
    T parts[kLineLoads] = {identity, identity, identity, identity};
    const T* x = As<T>(p.x) + seat.line + seat.first * p.layout.inner;
    ForEachElement(seat, x, p.layout.inner, [&](int n, int, T value) {
      if constexpr (kIsFloat<T>) {
        if (p.summand == Summand::kAbs) value = std::fabs(value);
        if (p.summand == Summand::kSquare) value *= value;
      }
      parts[n] = join(parts[n], value);
    });
    T total = JoinLanes(p.layout, join(join(parts[0], parts[1]), join(parts[2], parts[3])), join);
    if constexpr (kIsFloat<T>) {
      if (p.divisor != 0) total /= static_cast<T>(p.divisor);
    }
    if (seat.leads()) Store(As<T>(p.y) + seat.result, total);
  });
}

template <typename T>
struct Candidate {
  T value;
  std::conditional_t<sizeof(T) == 4, int32_t, int64_t> place;  // In the chunk; -1 for none.
};

template <typename T>
__global__ void __launch_bounds__(kBlock) ArgLines(const __grid_constant__ ArgLinesParameters p) {
  if (Skipped(p.guard)) return;
  const auto better = [&](Candidate<T> x, Candidate<T> y) {
    const Candidate<T> early = x.place < y.place ? x : y;
    const Candidate<T> late = x.place < y.place ? y : x;
    return early.place < 0 || Replaces(p.op, late.value, early.value) ? late : early;
  };
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const int64_t start = seat.line + seat.first * p.layout.inner;
    Candidate<T> best = {0, -1};
    ForEachElement(seat, As<T>(p.x) + start, p.layout.inner, [&](int, int j, T value) {
      if (best.place < 0 || Replaces(p.op, value, best.value)) best = {value, j};
    });
    best = JoinLanes(p.layout, best, better);
    if (!seat.leads()) return;
    if (p.y != nullptr) Store(As<T>(p.y) + seat.result, best.value);
    Store(p.y_positions + seat.result,
          p.x_positions != nullptr ? Load(p.x_positions + start + best.place * p.layout.inner)
                                   : seat.first + best.place);
  });
}

// Each round, a lane takes kLineLoads elements that follow one another.
template <typename T, bool kLogSumExp>
__global__ void __launch_bounds__(kBlock) ScanLines(const __grid_constant__ ScanLinesParameters p) {
  if (Skipped(p.guard)) return;
  using R = Running<T>;
  const auto join = [&](R x, R y) {
    if constexpr (kLogSumExp) {
      return LogAddExp(x, y);
    } else {
      return JoinPlain(p.op.op, x, y);
    }
  };
  const R identity = JoinIdentity<R>(p.op.op);
  const int64_t stride = p.op.reverse ? -p.layout.inner : p.layout.inner;
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const int64_t first = p.op.reverse ? p.layout.length - 1 - seat.first : seat.first;
    const int64_t start = seat.line + first * p.layout.inner;
    const bool carried = p.y != nullptr && p.carries != nullptr && seat.count > 0;
    R carry = carried ? Load(As<R>(p.carries) + seat.result) : identity;
    TENSORD_NO_UNROLL
    for (int round = 0; round < p.layout.chunk; round += kLineLoads * seat.lanes) {
      const int begin = round + kLineLoads * seat.lane;
      R running[kLineLoads];
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        const bool has = begin + n < seat.count;
        running[n] = has ? Load(As<T>(p.x) + start + (begin + n) * stride) : identity;
      }
      TENSORD_UNROLL
      for (int n = 1; n < kLineLoads; ++n) running[n] = join(running[n - 1], running[n]);
      R total;
      const R before =
          join(carry, JoinLanesBefore(p.layout, running[kLineLoads - 1], identity, join, total));
      carry = join(carry, total);
      R previous = before;
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        if (p.y == nullptr || begin + n >= seat.count) continue;
        const R own = join(before, running[n]);
        Store(As<T>(p.y) + start + (begin + n) * stride,
              static_cast<T>(p.op.exclusive ? previous : own));
        previous = own;
      }
    }
    if (p.y == nullptr && seat.leads()) Store(As<R>(p.carries) + seat.result, carry);
  });
}

// The second and third readings of a line come from the cache.
template <typename T>
__global__ void __launch_bounds__(kBlock)
    SoftmaxLines(const __grid_constant__ SoftmaxParameters p) {
  if (Skipped(p.guard)) return;
  const int64_t stride = p.layout.inner;
  const auto larger = [](T x, T y) { return std::fmax(x, y); };
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const T* x = As<T>(p.x) + seat.line;
    T largest = -T{INFINITY};
    ForEachElement(seat, x, stride, [&](int, int, T value) { largest = larger(largest, value); });
    largest = JoinLanes(p.layout, largest, larger);
    T sums[kLineLoads] = {};
    // The maxima are counted apart, so that they do not swallow the small powers.
    T maxima = 0;
    ForEachElement(seat, x, stride, [&](int n, int, T value) {
      const T shifted = value - largest;
      maxima += shifted == 0 ? 1 : 0;
      sums[n] += shifted == 0 ? 0 : std::exp(shifted);
    });
    using Pair = Pack<T, 2>;
    const Pair total = JoinLanes(p.layout, Pair{{maxima, SumOf(sums)}}, [](Pair a, Pair b) {
      return Pair{{a.lanes[0] + b.lanes[0], a.lanes[1] + b.lanes[1]}};
    });
    const T rest = (total.lanes[0] - 1) + total.lanes[1];
    const T by = p.log ? std::log1p(rest) : 1 / (1 + rest);
    ForEachElement(seat, x, stride, [&](int, int j, T value) {
      const T shifted = value - largest;
      Store(As<T>(p.y) + seat.line + j * stride, p.log ? shifted - by : std::exp(shifted) * by);
    });
  });
}

template <typename T>
TENSORD_DEVICE PowerSums<T> SumsInFrame(const LineLayout& layout, const LineSeat& seat, const T* x,
                                        const Frame<T>& frame) {
  T plain[kLineLoads] = {};
  T squares[kLineLoads] = {};
  ForEachElement(seat, x, 1, [&](int n, int, T value) {
    const T d = value * frame.factor - frame.shift;
    plain[n] += d;
    squares[n] += d * d;
  });
  return JoinLanes(layout, PowerSums<T>{SumOf(plain), SumOf(squares)},
                   [](PowerSums<T> a, PowerSums<T> b) {
                     return PowerSums<T>{a.plain + b.plain, a.squares + b.squares};
                   });
}

template <typename T>
__global__ void __launch_bounds__(kBlock)
    NormalizeLines(const __grid_constant__ NormalizeParameters p) {
  if (Skipped(p.guard)) return;
  const auto count = static_cast<T>(p.layout.length);
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const T* x = As<T>(p.x) + seat.line;
    Frame<T> frame;
    PowerSums<T> sums = SumsInFrame(p.layout, seat, x, frame);
    // A join needs the whole block; rows that keep their frame get the same sums again.
    if (__syncthreads_or(seat.count > 0 && Reframe(p.op.norm, sums, count, frame)) != 0) {
      sums = SumsInFrame(p.layout, seat, x, frame);
    }
    const Spread<T> spread = SpreadOf(p.op, sums, count);
    const int64_t row = seat.result;
    const int64_t group = (row - Divide(row, p.groups) * p.groups.value) * p.channels;
    ForEachElement(seat, x, 1, [&](int, int j, T value) {
      T y = (value * frame.factor - frame.shift - spread.rest) * spread.inverse;
      const int64_t channel = group + (p.span.value == 1 ? j : Divide(j, p.span));
      if (p.scale != nullptr) y *= LoadReadOnly(As<T>(p.scale) + channel);
      if (p.bias != nullptr) y += LoadReadOnly(As<T>(p.bias) + channel);
      Store(As<T>(p.y) + seat.line + j, y);
    });
    if (p.mean == nullptr || !seat.leads()) return;
    Store(As<T>(p.mean) + row, frame.shift + spread.rest);
    Store(As<T>(p.inverse_deviation) + row, spread.inverse);
  });
}

}  // namespace

const void* FoldLinesKernel(DType dtype) {
  return VisitLineType(dtype, []<typename T>(T) { return Entry<FoldLines<T>>(); });
}

const void* ArgLinesKernel(DType dtype) {
  return VisitLineType(dtype, []<typename T>(T) { return Entry<ArgLines<T>>(); });
}

const void* ScanLinesKernel(DType dtype, JoinOp op) {
  if (op != JoinOp::kLogSumExp) {
    return VisitLineType(dtype, []<typename T>(T) { return Entry<ScanLines<T, false>>(); });
  }
  if (dtype == DType::kFloat32) return Entry<ScanLines<float, true>>();
  return Entry<ScanLines<double, true>>();
}

const void* SoftmaxKernel(DType dtype) {
  return dtype == DType::kFloat32 ? Entry<SoftmaxLines<float>>() : Entry<SoftmaxLines<double>>();
}

const void* NormalizeKernel(DType dtype) {
  if (dtype == DType::kFloat32) return Entry<NormalizeLines<float>>();
  return Entry<NormalizeLines<double>>();
}

}  // namespace tensord::cuda
