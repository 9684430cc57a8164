// Reductions and scans.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/teams.cuh"

namespace tensord::cuda {
namespace {

// What an instance knows of its operation. Only the common ones are worth instances of their own.
enum class Known : uint8_t { kNothing, kSum, kExtreme, kLogSumExp };

template <Known kKnown, typename T>
TENSORD_DEVICE T JoinKnown(JoinOp op, T x, T y) {
  if constexpr (kKnown == Known::kSum) {
    return x + y;
  } else if constexpr (kKnown == Known::kExtreme) {
    return Beats(op == JoinOp::kMax, y, x) ? y : x;
  } else if constexpr (kKnown == Known::kLogSumExp) {
    return LogAddExp(x, y);
  } else {
    return JoinPlain(op, x, y);
  }
}

// An item is kAlong elements of one line, or one element each of kAcross lines.
template <typename T, Known kKnown, int kAlong, int kAcross>
__global__ void __launch_bounds__(kBlock, 4)
    FoldLines(const __grid_constant__ FoldLinesParameters p) {
  if (Skipped(p.guard)) return;
  using Item = Pack<T, kAlong * kAcross>;
  using Totals = Pack<T, kAcross>;
  const auto join = [&](Totals x, Totals y) {
    TENSORD_UNROLL
    for (int i = 0; i < kAcross; ++i) x.lanes[i] = JoinKnown<kKnown>(p.op, x.lanes[i], y.lanes[i]);
    return x;
  };
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    Totals none;
    TENSORD_UNROLL
    for (T& lane : none.lanes) lane = JoinIdentity<T>(p.op);
    Totals parts[kLineLoads] = {none, none, none, none};
    const Item* x = As<Item>(p.x) + seat.line + seat.first * p.layout.inner;
    ForEachElement(seat, x, p.layout.inner, [&](int n, int, Item item) {
      if constexpr (kIsFloat<T> && kKnown != Known::kExtreme) {
        TENSORD_UNROLL
        for (T& value : item.lanes) {
          value = p.summand == Summand::kAbs      ? std::fabs(value)
                  : p.summand == Summand::kSquare ? value * value
                                                  : value;
        }
      }
      const auto slices = BitCast<Pack<Totals, kAlong>>(item);
      if constexpr (kAlong == 1) {
        parts[n] = join(parts[n], slices.lanes[0]);
      } else {
        parts[n] = join(parts[n], join(join(slices.lanes[0], slices.lanes[1]),
                                       join(slices.lanes[2], slices.lanes[3])));
      }
    });
    Totals totals =
        JoinLanes(p.layout, join(join(parts[0], parts[1]), join(parts[2], parts[3])), join);
    if (!seat.leads()) return;
    TENSORD_UNROLL
    for (int i = 0; i < kAcross; ++i) {
      if constexpr (kIsFloat<T>) {
        if (p.divisor != 0) totals.lanes[i] /= static_cast<T>(p.divisor);
      }
      Store(As<T>(p.y) + seat.result * kAcross + i, totals.lanes[i]);
    }
  });
}

template <typename T>
struct Candidate {
  T value;
  std::conditional_t<sizeof(T) == 4, int32_t, int64_t> place;  // In the chunk; -1 for none.
};

template <typename T, int kAlong, int kAcross>
__global__ void __launch_bounds__(kBlock, 4)
    ArgLines(const __grid_constant__ ArgLinesParameters p) {
  if (Skipped(p.guard)) return;
  using Item = Pack<T, kAlong * kAcross>;
  using Bests = Pack<Candidate<T>, kAcross>;
  const auto better = [&](Bests x, Bests y) {
    TENSORD_UNROLL
    for (int i = 0; i < kAcross; ++i) {
      const Candidate<T> a = x.lanes[i];
      const Candidate<T> b = y.lanes[i];
      const bool by_place = (b.place > a.place) == p.op.last;
      const bool wins = Beats(p.op.largest, b.value, a.value) |
                        (by_place & !Beats(p.op.largest, a.value, b.value));
      if ((a.place < 0) | ((b.place >= 0) & wins)) x.lanes[i] = b;
    }
    return x;
  };
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const int64_t start = seat.line + seat.first * p.layout.inner;
    // If nothing replaces the least extreme value, the thread's first element has it.
    const T least = JoinIdentity<T>(p.op.largest ? JoinOp::kMax : JoinOp::kMin);
    Bests bests;
    TENSORD_UNROLL
    for (auto& best : bests.lanes) best = {least, seat.lane < seat.count ? seat.lane * kAlong : -1};
    const auto search = [&](const ArgReduceAxis& op) {
      ForEachElement(seat, As<Item>(p.x) + start, p.layout.inner, [&](int, int j, Item item) {
        TENSORD_UNROLL
        for (int i = 0; i < kAlong * kAcross; ++i) {
          Candidate<T>& best = bests.lanes[i % kAcross];
          if (Replaces(op, item.lanes[i], best.value))
            best = {item.lanes[i], j * kAlong + i % kAlong};
        }
      });
    };
    // With constants for the usual question, an element costs half as much.
    p.op.largest && !p.op.last ? search({.largest = true, .last = false}) : search(p.op);
    bests = JoinLanes(p.layout, bests, better);
    if (!seat.leads()) return;
    TENSORD_UNROLL
    for (int i = 0; i < kAcross; ++i) {
      const Candidate<T> best = bests.lanes[i];
      if (p.y != nullptr) Store(As<T>(p.y) + seat.result * kAcross + i, best.value);
      Store(p.y_positions + seat.result * kAcross + i,
            p.x_positions != nullptr ? Load(p.x_positions + start + best.place * p.layout.inner)
                                     : seat.first * kAlong + best.place);
    }
  });
}

// Each round, a lane takes kLineLoads elements that follow one another, while the next ones travel.
template <typename T, Known kKnown>
__global__ void __launch_bounds__(kBlock, kKnown == Known::kSum ? 4 : 2)
    ScanLines(const __grid_constant__ ScanLinesParameters p) {
  if (Skipped(p.guard)) return;
  using R = Running<T>;
  using Four = Pack<T, kLineLoads>;
  constexpr bool kMayPack = sizeof(Four) == kWidestWord;
  const auto join = [&](R x, R y) { return JoinKnown<kKnown>(p.op.op, x, y); };
  const R identity = JoinIdentity<R>(kKnown == Known::kSum ? JoinOp::kSum : p.op.op);
  const int64_t stride = p.op.reverse ? -p.layout.inner : p.layout.inner;
  ForEachSeat(p.layout, [&](const LineSeat& seat) {
    const int64_t first = p.op.reverse ? p.layout.length - 1 - seat.first : seat.first;
    const int64_t start = seat.line + first * p.layout.inner;
    const auto load = [&](int begin) {
      const auto absent = static_cast<T>(identity);
      Four four = {{absent, absent, absent, absent}};
      if constexpr (kMayPack) {
        if (p.packed) {
          if (begin < seat.count) four = Load(As<Four>(p.x) + ((start + begin) >> 2));
          return four;
        }
      }
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        if (begin + n < seat.count) four.lanes[n] = Load(As<T>(p.x) + start + (begin + n) * stride);
      }
      return four;
    };
    const auto store = [&](int begin, Four four) {
      if constexpr (kMayPack) {
        if (p.packed) {
          if (begin < seat.count) Store(As<Four>(p.y) + ((start + begin) >> 2), four);
          return;
        }
      }
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        if (begin + n < seat.count) Store(As<T>(p.y) + start + (begin + n) * stride, four.lanes[n]);
      }
    };
    const int by_round = kLineLoads * seat.lanes;
    Four next = load(kLineLoads * seat.lane);
    Four after = load(kLineLoads * seat.lane + by_round);
    R carry = identity;
    if (p.joins_totals) {
      const int earlier = seat.count > 0 ? static_cast<int>(seat.first) / p.layout.chunk : 0;
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        const int back = seat.lane + n * seat.lanes + 1;
        if (back <= earlier)
          carry = join(carry, Load(As<R>(p.carries) + seat.result - back * p.layout.inner));
      }
      carry = JoinLanes(p.layout, carry, join);
    } else if (p.y != nullptr && p.carries != nullptr && seat.count > 0) {
      carry = Load(As<R>(p.carries) + seat.result);
    }
    TENSORD_NO_UNROLL
    for (int round = 0; round < p.layout.chunk; round += by_round) {
      const int begin = round + kLineLoads * seat.lane;
      R running[kLineLoads];
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        running[n] = next.lanes[n];
      }
      TENSORD_UNROLL
      for (int n = 1; n < kLineLoads; ++n) running[n] = join(running[n - 1], running[n]);
      next = after;
      after = load(begin + 2 * by_round);
      if (p.y == nullptr) {
        carry = join(carry, running[kLineLoads - 1]);
        continue;
      }
      R total;
      const R before =
          join(carry, JoinLanesBefore(p.layout, running[kLineLoads - 1], identity, join, total));
      carry = join(carry, total);
      R previous = before;
      Four results;
      TENSORD_UNROLL
      for (int n = 0; n < kLineLoads; ++n) {
        const R own = join(before, running[n]);
        results.lanes[n] = static_cast<T>(p.op.exclusive ? previous : own);
        previous = own;
      }
      store(begin, results);
    }
    if (p.y != nullptr) return;
    carry = JoinLanes(p.layout, carry, join);
    if (seat.leads()) Store(As<R>(p.carries) + seat.result, carry);
  });
}

template <Known kKnown>
const void* FoldFloats(Packing packing) {
  if (packing == Packing::kAlong) return Entry<FoldLines<float, kKnown, 4, 1>>();
  if (packing == Packing::kAcross) return Entry<FoldLines<float, kKnown, 1, 4>>();
  return Entry<FoldLines<float, kKnown, 1, 1>>();
}

}  // namespace

const void* FoldLinesKernel(DType dtype, JoinOp op, Packing packing) {
  if (dtype == DType::kFloat32 && op != JoinOp::kProduct) {
    return op == JoinOp::kSum ? FoldFloats<Known::kSum>(packing)
                              : FoldFloats<Known::kExtreme>(packing);
  }
  return VisitLineType(dtype,
                       []<typename T>(T) { return Entry<FoldLines<T, Known::kNothing, 1, 1>>(); });
}

const void* ArgLinesKernel(DType dtype, Packing packing) {
  if (packing == Packing::kAlong) return Entry<ArgLines<float, 4, 1>>();
  if (packing == Packing::kAcross) return Entry<ArgLines<float, 1, 4>>();
  return VisitLineType(dtype, []<typename T>(T) { return Entry<ArgLines<T, 1, 1>>(); });
}

const void* ScanLinesKernel(DType dtype, JoinOp op) {
  const bool single = dtype == DType::kFloat32;
  if (op == JoinOp::kSum && single) return Entry<ScanLines<float, Known::kSum>>();
  if (op != JoinOp::kLogSumExp) {
    return VisitLineType(dtype,
                         []<typename T>(T) { return Entry<ScanLines<T, Known::kNothing>>(); });
  }
  return single ? Entry<ScanLines<float, Known::kLogSumExp>>()
                : Entry<ScanLines<double, Known::kLogSumExp>>();
}

}  // namespace tensord::cuda
