// Folds, positions of extremes, and running sums.
#if defined(TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
#undef TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
#else
#define TENSORD_KERNELS_CPU_REDUCTION_FOLD_INL_H_
#endif

#include <algorithm>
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

template <typename T, JoinOp kJoin, Summand kSummand = Summand::kPlain>
struct Fold {
  using V = Vector<T>;

  static HWY_INLINE V Identity() { return Splat(JoinIdentity<T>(kJoin)); }

  static HWY_INLINE V Take(V v) {
    if constexpr (kSummand == Summand::kAbs) return hn::Abs(v);
    if constexpr (kSummand == Summand::kSquare) return hn::Mul(v, v);
    return v;
  }

  static HWY_INLINE V Join(V a, V b) {
    if constexpr (kJoin == JoinOp::kSum) {
      return hn::Add(a, b);
    } else if constexpr (kJoin == JoinOp::kProduct) {
      return hn::Mul(a, b);
    } else {
      const V extreme = kJoin == JoinOp::kMax ? hn::Max(a, b) : hn::Min(a, b);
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

  static HWY_NOINLINE void Rows(const T* x, int64_t rows, int64_t length, T* y) {
    constexpr int64_t kStep = 4 * kLanes<T>;
    constexpr int64_t kBlock = 32 * kStep;
    const int64_t stepped = length - length % kStep;
    for (int64_t row = 0; row < rows; ++row, x += length) {
      V total = Identity();
      for (int64_t begin = 0; begin < stepped; begin += kBlock) {
        const auto take = [x](int64_t i) HWY_ATTR { return Take(Whole().Load(x + i)); };
        V a = take(begin);
        V b = take(begin + kLanes<T>);
        V c = take(begin + 2 * kLanes<T>);
        V d = take(begin + 3 * kLanes<T>);
        for (int64_t i = begin + kStep, end = std::min(stepped, begin + kBlock); i < end;
             i += kStep) {
          a = Join(a, take(i));
          b = Join(b, take(i + kLanes<T>));
          c = Join(c, take(i + 2 * kLanes<T>));
          d = Join(d, take(i + 3 * kLanes<T>));
        }
        total = Join(total, Join(Join(a, b), Join(c, d)));
      }
      Walk<T>(stepped, length, [&](int64_t i, auto part) HWY_ATTR {
        total = Join(total, part.Or(Take(part.Load(x + i)), Identity()));
      });
      y[row] = JoinLanes(total);
    }
  }

  // Four rows at a time: more would crowd one set of the cache where the stride is a power of two.
  static HWY_NOINLINE void Across(const T* x, const Columns& columns, bool resume, T* y) {
    const auto [length, width, stride] = columns;
    const int64_t whole = width - width % kLanes<T>;
    for (int64_t row = 0; row < length; row += 4, resume = true) {
      const T* from = x + row * stride;
      const int64_t count = std::min<int64_t>(4, length - row);
      int64_t done = 0;
      for (; count == 4 && done < whole; done += kLanes<T>) {
        const auto take = [&, step = stride](int64_t r)
                              HWY_ATTR { return Take(Whole().Load(from + r * step + done)); };
        const V four = Join(Join(take(0), take(1)), Join(take(2), take(3)));
        Whole().Store(resume ? Join(Whole().Load(y + done), four) : four, y + done);
      }
      Walk<T>(done, width, [&, step = stride](int64_t i, auto part) HWY_ATTR {
        V some = Identity();
        for (int64_t r = 0; r < count; ++r) some = Join(some, Take(part.Load(from + r * step + i)));
        part.Store(resume ? Join(part.Load(y + i), some) : some, y + i);
      });
    }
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

// The first or last place of `extreme`, which x holds.
template <typename T>
HWY_INLINE int64_t Locate(const T* x, int64_t length, T extreme, bool last) {
  const Tag<T> d;
  const auto matches = [&](T value) { return value == extreme || IsNanElement(value); };
  int64_t i = last ? length - 1 : 0;
  if (last) {
    while (!matches(x[i])) --i;
    return i;
  }
  constexpr int64_t kSpan = 4 * kLanes<T>;
  for (; !IsNanElement(extreme) && i + kSpan <= length; i += kSpan) {
    const auto hits = [&](int64_t n) HWY_ATTR {
      return hn::Eq(hn::LoadU(d, x + i + n * kLanes<T>), Splat(extreme));
    };
    if (!hn::AllFalse(d, hn::Or(hn::Or(hits(0), hits(1)), hn::Or(hits(2), hits(3))))) break;
  }
  for (; i + kLanes<T> <= length; i += kLanes<T>) {
    const auto v = hn::LoadU(d, x + i);
    const auto found = hn::Or(hn::Eq(v, Splat(extreme)), NanLanes(v));
    if (!hn::AllFalse(d, found)) return i + hn::FindKnownFirstTrue(d, found);
  }
  while (!matches(x[i])) ++i;
  return i;
}

// Finds the best block by its extreme alone, and then searches only that.
template <typename T>
void ArgRows(ArgReduceAxis op, const T* x, int64_t rows, int64_t length, int64_t* y) {
  constexpr int64_t kBlock = 256;
  constexpr int64_t kBatch = 64;
  const ReduceAxis fold = {.op = op.largest ? FoldOp::kMax : FoldOp::kMin};
  T extremes[kBatch];
  if (length <= 4 * kBlock) {
    for (int64_t first = 0; first < rows; first += kBatch) {
      const int64_t count = std::min(kBatch, rows - first);
      FoldRows(fold, x + first * length, count, length, extremes);
      for (int64_t i = 0; i < count; ++i) {
        y[first + i] = Locate(x + (first + i) * length, length, extremes[i], op.last);
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row, x += length) {
    T best = 0;
    int64_t best_begin = 0;
    for (int64_t begin = 0; begin < length;) {
      const int64_t size = std::min(kBlock, length - begin);
      const int64_t count = std::clamp<int64_t>((length - begin) / kBlock, 1, kBatch);
      FoldRows(fold, x + begin, count, size, extremes);
      for (int64_t i = 0; i < count; ++i, begin += size) {
        const bool better = begin == 0 || Replaces(op, extremes[i], best);
        best = better ? extremes[i] : best;
        best_begin = better ? begin : best_begin;
      }
    }
    y[row] =
        best_begin + Locate(x + best_begin, std::min(kBlock, length - best_begin), best, op.last);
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
