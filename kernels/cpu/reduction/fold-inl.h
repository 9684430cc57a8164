// Folds, positions of extremes, and running sums.
#if defined(TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
#undef TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
#else
#define TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/reduction/line_loops.h"
#include "kernels/cpu/reduction/walk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::lines {

template <class V>
HWY_INLINE auto NanLanes(V v) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IsNaN(v);
  } else {
    return hn::MaskFalse(hn::DFromV<V>());
  }
}

// A core draws more from memory when it reads at several places, pages apart, than at one.
inline constexpr int kStreams = 4;

template <typename T, JoinOp kJoin, Summand kSummand = Summand::kPlain>
struct Fold {
  using V = Vector<T>;
  static constexpr int64_t kStep = 4 * kLanes<T>;

  static HWY_INLINE V Identity() { return Splat(JoinIdentity<T>(kJoin)); }

  static HWY_INLINE V Take(V v) {
    if constexpr (kSummand == Summand::kAbs) return hn::Abs(v);
    if constexpr (kSummand == Summand::kSquare) return hn::Mul(v, v);
    return v;
  }

  // May overlook a NaN.
  static HWY_INLINE V Extreme(V a, V b) {
    return kJoin == JoinOp::kMax ? hn::Max(a, b) : hn::Min(a, b);
  }

  static HWY_INLINE V Join(V a, V b) {
    if constexpr (kJoin == JoinOp::kSum) {
      return hn::Add(a, b);
    } else if constexpr (kJoin == JoinOp::kProduct) {
      return hn::Mul(a, b);
    } else {
      const V extreme = Extreme(a, b);
      // A lane of all ones is a NaN.
      if constexpr (kIsFloat<T>) {
        return hn::Or(extreme, hn::VecFromMask(Tag<T>(), hn::IsEitherNaN(a, b)));
      }
      return extreme;
    }
  }

  static HWY_INLINE T JoinLanes(V v) {
    const Tag<T> d;
    if constexpr (kJoin == JoinOp::kSum && kIsFloat<T>) {
      return hn::ReduceSum(d, v);
    } else if constexpr (kJoin != JoinOp::kProduct && kIsFloat<T>) {
      if (!hn::AllFalse(d, hn::IsNaN(v))) return NAN;
      return kJoin == JoinOp::kMax ? hn::ReduceMax(d, v) : hn::ReduceMin(d, v);
    } else {
      HWY_ALIGN T lanes[kLanes<T>];
      hn::Store(v, d, lanes);
      for (int64_t i = 1; i < kLanes<T>; ++i) lanes[0] = JoinPlain(kJoin, lanes[0], lanes[i]);
      return lanes[0];
    }
  }

  // Of the four vectors that lie `apart` from each other.
  static HWY_INLINE V Four(const T* x, int64_t apart) {
    const auto take = [=](int64_t i) HWY_ATTR { return Take(Whole().Load(x + i * apart)); };
    const V a = take(0);
    const V b = take(1);
    const V c = take(2);
    const V d = take(3);
    if constexpr (kIsFloat<T> && (kJoin == JoinOp::kMax || kJoin == JoinOp::kMin)) {
      const auto nan = hn::Or(hn::IsEitherNaN(a, b), hn::IsEitherNaN(c, d));
      return hn::Or(Extreme(Extreme(a, b), Extreme(c, d)), hn::VecFromMask(Tag<T>(), nan));
    } else {
      return Join(Join(a, b), Join(c, d));
    }
  }

  // Folds kCount runs that lie `apart` at once, each as it would be alone.
  template <int kCount>
  static HWY_INLINE std::array<V, kCount> Runs(const T* x, int64_t apart, int64_t length) {
    constexpr int64_t kBlock = 32 * kStep;
    const int64_t stepped = length - length % kStep;
    std::array<V, kCount> totals;
    totals.fill(Identity());
    for (int64_t begin = 0; begin < stepped; begin += kBlock) {
      std::array<V, kCount> blocks;
      blocks.fill(Identity());
      for (int64_t i = begin, end = std::min(stepped, begin + kBlock); i < end; i += kStep) {
        HWY_UNROLL(4)
        for (int n = 0; n < kCount; ++n) {
          blocks[n] = Join(blocks[n], Four(x + n * apart + i, kLanes<T>));
        }
      }
      HWY_UNROLL(4)
      for (int n = 0; n < kCount; ++n) totals[n] = Join(totals[n], blocks[n]);
    }
    Walk<T>(stepped, length, [&](int64_t i, auto part) HWY_ATTR {
      HWY_UNROLL(4)
      for (int n = 0; n < kCount; ++n) {
        totals[n] = Join(totals[n], part.Or(Take(part.Load(x + n * apart + i)), Identity()));
      }
    });
    return totals;
  }

  static HWY_NOINLINE void Rows(const T* x, int64_t rows, int64_t length, T* y) {
    // The streams are parts of a long row, or else rows.
    constexpr int64_t kLongRow = 4096;
    const int64_t part = length > kLongRow ? length / (kStreams * kStep) * kStep : 0;
    const int64_t share = part == 0 ? rows / kStreams : 0;
    for (int64_t row = 0; row < share; ++row) {
      const auto totals = Runs<kStreams>(x + row * length, share * length, length);
      HWY_UNROLL(4)
      for (int n = 0; n < kStreams; ++n) y[row + n * share] = JoinLanes(totals[n]);
    }
    for (int64_t row = kStreams * share; row < rows; ++row) {
      const T* from = x + row * length;
      V total = Runs<1>(from + kStreams * part, 0, length - kStreams * part)[0];
      if (part != 0) {
        for (const V some : Runs<kStreams>(from, part, part)) total = Join(total, some);
      }
      y[row] = JoinLanes(total);
    }
  }

  // Folds up to four rows that lie `apart` into y.
  static HWY_INLINE void Few(const T* x, int64_t count, int64_t apart, int64_t width, bool resume,
                             T* y) {
    int64_t done = 0;
    for (; count == 4 && done + kLanes<T> <= width; done += kLanes<T>) {
      const V four = Four(x + done, apart);
      Whole().Store(resume ? Join(Whole().Load(y + done), four) : four, y + done);
    }
    Walk<T>(done, width, [=](int64_t i, auto part) HWY_ATTR {
      V some = Identity();
      for (int64_t r = 0; r < count; ++r) some = Join(some, Take(part.Load(x + r * apart + i)));
      part.Store(resume ? Join(part.Load(y + i), some) : some, y + i);
    });
  }

  // A row from each quarter at a time: more would crowd one set of the cache where the stride is a
  // power of two.
  static HWY_NOINLINE void Across(const T* x, const Columns& columns, bool resume, T* y) {
    const auto [length, width, stride] = columns;
    const int64_t quarter = length / 4;
    for (int64_t row = 0; row < quarter; ++row, resume = true) {
      Few(x + row * stride, 4, quarter * stride, width, resume, y);
    }
    if (length % 4 != 0) Few(x + 4 * quarter * stride, length % 4, stride, width, resume, y);
  }
};

template <typename T, class Visitor>
HWY_INLINE void VisitFold(ReduceAxis op, const Visitor& visit) {
  if (op.op == FoldOp::kMax) return visit(Fold<T, JoinOp::kMax>());
  if (op.op == FoldOp::kMin) return visit(Fold<T, JoinOp::kMin>());
  if (op.op == FoldOp::kProduct) return visit(Fold<T, JoinOp::kProduct>());
  if constexpr (kIsFloat<T>) {
    if (op.summand == Summand::kAbs) return visit(Fold<T, JoinOp::kSum, Summand::kAbs>());
    if (op.summand == Summand::kSquare) return visit(Fold<T, JoinOp::kSum, Summand::kSquare>());
  }
  visit(Fold<T, JoinOp::kSum>());
}

template <typename T>
void FoldRows(ReduceAxis op, const T* x, int64_t rows, int64_t length, T* y) {
  VisitFold<T>(op, [&](auto fold) HWY_ATTR { fold.Rows(x, rows, length, y); });
}

template <typename T>
void FoldColumns(ReduceAxis op, const T* x, const Columns& columns, bool resume, T* y) {
  VisitFold<T>(op, [&](auto fold) HWY_ATTR { fold.Across(x, columns, resume, y); });
}

template <typename T>
void Divide(T* y, int64_t count, T divisor) {
  Walk<T>(0, count, [&](int64_t i, auto part) HWY_ATTR {
    part.Store(hn::Div(part.Load(y + i), Splat(divisor)), y + i);
  });
}

// The first or last place of `extreme`, which x holds. It stays within x in any case.
template <typename T>
HWY_INLINE int64_t Locate(const T* x, int64_t length, T extreme, bool last) {
  const Tag<T> d;
  const auto matches = [&](T value) { return value == extreme || IsNanElement(value); };
  int64_t i = last ? length - 1 : 0;
  if (last) {
    while (i > 0 && !matches(x[i])) --i;
    return i;
  }
  for (; i + kLanes<T> < length; i += kLanes<T>) {
    const auto v = hn::LoadU(d, x + i);
    const auto found = hn::Or(hn::Eq(v, Splat(extreme)), NanLanes(v));
    if (!hn::AllFalse(d, found)) return i + hn::FindKnownFirstTrue(d, found);
  }
  while (i < length - 1 && !matches(x[i])) ++i;
  return i;
}

// For rows of four vectors or more. Each lane remembers which four held its best, and the winner's
// are searched at the end, so no branch depends on where the extreme lies.
template <typename T, JoinOp kJoin, bool kLast>
void ArgLongRows(const T* x, int64_t rows, int64_t length, int64_t* y) {
  using Folder = Fold<T, kJoin>;
  using Index = hwy::MakeSigned<T>;
  constexpr int64_t kStep = Folder::kStep;
  constexpr bool kLargest = kJoin == JoinOp::kMax;
  const Tag<T> d;
  const Tag<Index> di;
  for (int64_t row = 0; row < rows; ++row, x += length) {
    auto best = Folder::Identity();
    auto places = hn::Zero(di);
    auto nan = hn::MaskFalse(d);
    const auto take = [&](int64_t i, Vector<Index> place) HWY_ATTR {
      const auto four = Folder::Four(x + i, kLanes<T>);
      const auto more = kLargest ? four : best;
      const auto less = kLargest ? best : four;
      const auto wins = kLast ? hn::Ge(more, less) : hn::Gt(more, less);
      places = hn::IfThenElse(hn::RebindMask(di, wins), place, places);
      best = Folder::Extreme(best, four);
      nan = hn::Or(nan, NanLanes(four));
    };
    auto place = hn::Zero(di);
    for (int64_t i = 0; i < length - kStep; i += kStep) {
      take(i, place);
      place = hn::Add(place, Splat<Index>(kStep));
    }
    take(length - kStep, Splat(static_cast<Index>(length - kStep)));
    if (HWY_UNLIKELY(!hn::AllFalse(d, nan))) {
      if constexpr (kIsFloat<T>) y[row] = Locate<T>(x, length, NAN, kLast);
      continue;
    }
    const auto extreme = kLargest ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best);
    places = hn::IfThenElse(hn::RebindMask(di, hn::Eq(best, extreme)), places,
                            Splat(static_cast<Index>(kLast ? 0 : length - kStep)));
    const int64_t begin = kLast ? hn::ReduceMax(di, places) : hn::ReduceMin(di, places);
    uint64_t hits = uint64_t{1} << (kLast ? 0 : kStep - 1);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kStep; i += kLanes<T>) {
      hits |= hn::BitsFromMask(d, hn::Eq(hn::LoadU(d, x + begin + i), extreme)) << i;
    }
    y[row] = begin + (kLast ? 63 - std::countl_zero(hits) : std::countr_zero(hits));
  }
}

template <typename T>
void ArgRows(ArgReduceAxis op, const T* x, int64_t rows, int64_t length, int64_t* y) {
  if (length >= 4 * kLanes<T>) {
    using enum JoinOp;
    const auto largest = op.last ? ArgLongRows<T, kMax, true> : ArgLongRows<T, kMax, false>;
    const auto least = op.last ? ArgLongRows<T, kMin, true> : ArgLongRows<T, kMin, false>;
    return (op.largest ? largest : least)(x, rows, length, y);
  }
  constexpr int64_t kBatch = 64;
  const ReduceAxis fold = {.op = op.largest ? FoldOp::kMax : FoldOp::kMin};
  T extremes[kBatch];
  for (int64_t first = 0; first < rows; first += kBatch) {
    const int64_t count = std::min(kBatch, rows - first);
    FoldRows(fold, x + first * length, count, length, extremes);
    for (int64_t i = 0; i < count; ++i) {
      y[first + i] = Locate(x + (first + i) * length, length, extremes[i], op.last);
    }
  }
}

// Looks for the first of the largest: flipping bits turns the order of the values round, and
// walking backwards that of the rows.
template <typename T>
void ArgColumns(ArgReduceAxis op, const T* x, const Columns& columns, int64_t* y) {
  using Index = hwy::MakeSigned<T>;
  using V = Vector<T>;
  const Tag<Index> di;
  const Index reverser = kIsFloat<T> ? kLowest<Index> : Index{-1};
  const V flip = hn::BitCast(Tag<T>(), Splat<Index>(op.largest ? 0 : reverser));
  const int64_t step = op.last ? -columns.stride : columns.stride;
  if (op.last) x += (columns.length - 1) * columns.stride;
  HWY_ALIGN T bests[kWidestColumns];
  HWY_ALIGN Index places[kWidestColumns];
  for (int64_t first = 0; first < columns.length; first += 4) {
    const int64_t end = std::min(first + 4, columns.length);
    Walk<T>(0, columns.width, [&](int64_t i, auto part) HWY_ATTR {
      V best = first == 0 ? Splat(JoinIdentity<T>(JoinOp::kMax)) : Whole().Load(bests + i);
      auto place = first == 0 ? hn::Zero(di) : Whole().Load(places + i);
      for (int64_t row = first; row < end; ++row) {
        const V v = hn::Xor(part.Load(x + row * step + i), flip);
        const auto stays = hn::Or(hn::Le(v, best), NanLanes(best));
        best = hn::IfThenElse(stays, best, v);
        place = hn::IfThenElse(hn::RebindMask(di, stays), place, Splat(static_cast<Index>(row)));
      }
      Whole().Store(best, bests + i);
      Whole().Store(place, places + i);
    });
  }
  for (int64_t i = 0; i < columns.width; ++i) {
    y[i] = op.last ? columns.length - 1 - places[i] : places[i];
  }
}

template <class D, typename T>
HWY_INLINE hn::Vec<D> LoadWide(D d, const T* from) {
  if constexpr (sizeof(T) == 8) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <class D, typename T>
HWY_INLINE void StoreNarrow(hn::Vec<D> v, D d, T* to) {
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(v, d, to);
  } else {
    hn::StoreU(hn::DemoteTo(hn::Rebind<T, D>(), v), hn::Rebind<T, D>(), to);
  }
}

// The sums within a vector do not wait for the carry, so each vector adds one step to the chain.
template <typename T>
void SumAlongRow(const T* x, int64_t length, double* carry, T* y) {
  const hn::CappedTag<double, 4> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  int64_t i = 0;
  double sum = *carry;
  if (y == nullptr) {
    auto even = hn::Zero(d);
    auto odd = hn::Zero(d);
    for (; i + 2 * kStep <= length; i += 2 * kStep) {
      even = hn::Add(even, LoadWide(d, x + i));
      odd = hn::Add(odd, LoadWide(d, x + i + kStep));
    }
    sum += hn::ReduceSum(d, hn::Add(even, odd));
    for (; i < length; ++i) sum += x[i];
  } else {
    auto before = hn::Set(d, sum);
    for (; i + kStep <= length; i += kStep) {
      auto v = LoadWide(d, x + i);
      if constexpr (kStep > 1) v = hn::Add(v, hn::ShiftLeftLanes<1>(d, v));
      if constexpr (kStep > 2) v = hn::Add(v, hn::SlideUpLanes(d, hn::DupOdd(v), 2));
      StoreNarrow(hn::Add(before, v), d, y + i);
      before = hn::Add(before, hn::BroadcastLane<kStep - 1>(v));
    }
    sum = hn::GetLane(before);
    for (; i < length; ++i) y[i] = static_cast<T>(sum += x[i]);
  }
  *carry = sum;
}

template <typename T>
void SumAlongColumns(const T* x, const Columns& columns, double* carry, T* y) {
  const Tag<double> d;
  const auto [length, width, stride] = columns;
  for (int64_t row = 0, at = 0; row < length; ++row, at += stride) {
    int64_t i = 0;
    for (; i + kLanes<double> <= width; i += kLanes<double>) {
      const auto sum = hn::Add(hn::LoadU(d, carry + i), LoadWide(d, x + at + i));
      hn::StoreU(sum, d, carry + i);
      if (y != nullptr) StoreNarrow(sum, d, y + at + i);
    }
    for (; i < width; ++i) {
      carry[i] += x[at + i];
      if (y != nullptr) y[at + i] = static_cast<T>(carry[i]);
    }
  }
}

}  // namespace tensord::cpu::HWY_NAMESPACE::lines
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
