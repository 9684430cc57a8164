// Softmax and normalisation of the lines that held_lines.cu does not take.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/teams.cuh"

namespace tensord::cuda {
namespace {

template <typename T>
TENSORD_DEVICE T SumOf(const T (&parts)[kLineLoads]) {
  return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

// The second and third readings of a line come from the cache.
template <typename T>
__global__ void __launch_bounds__(kBlock, 2)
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
__global__ void __launch_bounds__(kBlock, 2)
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

const void* DoubleSoftmaxKernel() { return Entry<SoftmaxLines<double>>(); }

const void* NormalizeKernel(DType dtype) {
  if (dtype == DType::kFloat32) return Entry<NormalizeLines<float>>();
  return Entry<NormalizeLines<double>>();
}

}  // namespace tensord::cuda
