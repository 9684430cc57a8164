#include "kernels/graph/lower/reduce.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/views.h"

namespace tensord {
namespace {

// Columns narrower than this fill too little of a vector.
constexpr int64_t kNarrowestColumns = 8;

bool IsReal(const View& x) { return kFloatTypes.contains(x.dtype); }
bool OnlyCompares(FoldOp op) { return op == FoldOp::kMax || op == FoldOp::kMin; }

// x in one of kLineTypes. If `ordered`, the order of the elements is kept; else their low bits.
View ToLineType(Builder& b, const View& x, bool ordered) {
  if (IsReal(x)) return Widen(b, x);
  if (ordered && SizeOf(x.dtype) <= 2) return Cast(b, x, DType::kFloat32);
  const View wide = Cast(b, x, DType::kInt64);
  return ordered && x.dtype == DType::kUInt64 ? Apply(b, MapOp::kXor, {wide, -0x1p63}) : wide;
}

View FromLineType(Builder& b, const View& y, DType dtype, bool ordered) {
  const bool shifted = ordered && dtype == DType::kUInt64;
  return Cast(b, shifted ? Apply(b, MapOp::kXor, {y, -0x1p63}) : y, dtype);
}

// x, which is not empty, as dense [outer, length, inner].
View AsLines(Builder& b, const View& x, int axis) {
  return Reshape(b, Dense(b, x),
                 {Product(x.shape, 0, axis), x.shape[axis], Product(x.shape, axis + 1, x.rank())});
}

double FoldOfNothing(FoldOp op, DType dtype) {
  switch (op) {
    case FoldOp::kSum: return 0;
    case FoldOp::kMean: return NAN;
    case FoldOp::kProduct: return 1;
    case FoldOp::kMax: return dtype == DType::kBool ? 0 : -INFINITY;
    case FoldOp::kMin: break;
  }
  return INFINITY;
}

View ApplySummand(Builder& b, Summand summand, const View& x) {
  if (summand == Summand::kPlain) return x;
  return summand == Summand::kAbs ? Apply(b, MapOp::kAbs, {x}) : Mul(b, x, x);
}

// The order in which x's axes lie in memory, if that makes it dense; else their own order.
Shape MemoryOrder(const View& x) {
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  if (x.dense()) return order;
  Shape sorted = order;
  std::ranges::sort(sorted, [&](int64_t i, int64_t j) {
    return x.strides[i] != x.strides[j] ? x.strides[i] > x.strides[j] : i < j;
  });
  return Permute(x, sorted).dense() ? sorted : order;
}

// Folds the axes of x whose size in `kept` is 1: one step for each run of neighbours, the longest
// first. The summand is applied by the first.
View FoldRuns(Builder& b, ReduceAxis op, View x, Dims kept) {
  Shape sizes;
  absl::InlinedVector<bool, kMaxRank> folded;
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape[i] == 1) continue;
    if (sizes.empty() || folded.back() != (kept[i] == 1)) {
      sizes.push_back(1);
      folded.push_back(kept[i] == 1);
    }
    sizes.back() *= x.shape[i];
  }
  const int runs = static_cast<int>(sizes.size());
  while (b.ok()) {
    int next = -1;
    for (int i = 0; i < runs; ++i) {
      if (folded[i] && (next < 0 || sizes[i] >= sizes[next])) next = i;
    }
    if (next < 0) break;
    const int64_t outer = Product(sizes, 0, next);
    const int64_t inner = Product(sizes, next + 1, runs);
    x = b.Emit(op, {Reshape(b, Dense(b, x), {outer, sizes[next], inner})}, x.dtype, {outer, inner});
    op.summand = Summand::kPlain;
    sizes[next] = 1;
    folded[next] = false;
  }
  return Reshape(b, ApplySummand(b, op.summand, x), kept);
}

View ScanLines(Builder& b, const ScanAxis& op, const View& x, int axis) {
  if (x.size() == 0) return x;
  const bool ordered = op.op == JoinOp::kMax || op.op == JoinOp::kMin;
  const View lines = AsLines(b, ToLineType(b, x, ordered), axis);
  const size_t work = lines.bytes() * (op.op == JoinOp::kLogSumExp ? 40 : 3);
  View y = Reshape(b, b.Emit(op, {lines}, lines.dtype, lines.shape, work), x.shape);
  if (ordered && op.exclusive && !IsReal(x) && SizeOf(x.dtype) < 8) {
    // The scan starts from an extreme of the wide type, which the cast back would not saturate.
    const bool is_max = op.op == JoinOp::kMax;
    const double start = FoldOfNothing(is_max ? FoldOp::kMax : FoldOp::kMin, x.dtype);
    y = Apply(b, is_max ? MapOp::kMax : MapOp::kMin,
              {y, Cast(b, b.AddScalar(x.dtype, start), y.dtype)});
  }
  return FromLineType(b, y, x.dtype, ordered);
}

// For float32 or float64.
View SoftmaxOfReals(Builder& b, const View& x, int axis, bool log) {
  const int64_t length = x.shape[axis];
  const int64_t inner = Product(x.shape, axis + 1, x.rank());
  if (length > kLongestRow) {
    const View shifted = Sub(b, x, Reduce(b, FoldOp::kMax, x, {axis}, true));
    const View powers = Exp(b, shifted);
    const auto sum = [&](const View& terms) {
      return Reduce(b, FoldOp::kSum, terms, {axis}, true);
    };
    if (!log) return Div(b, powers, sum(powers));
    // The maxima are counted apart, so that they do not swallow the small powers.
    const View is_maximum = Equal(b, shifted, 0.0);
    const View ties = Sub(b, sum(Cast(b, is_maximum, x.dtype)), 1.0);
    const View rest = Add(b, ties, sum(Where(b, is_maximum, 0.0, powers)));
    return Sub(b, shifted, Apply(b, MapOp::kLog1p, {rest}));
  }
  if (inner > 1 && (length > kLongestColumn || (inner < kNarrowestColumns && length > 16))) {
    const int last = x.rank() - 1;
    return MoveAxis(SoftmaxOfReals(b, MoveAxis(x, axis, last), last, log), last, axis);
  }
  const View lines = AsLines(b, x, axis);
  const View y = b.NewValue(x.dtype, lines.shape);
  b.Emit({.primitive = SoftmaxAxis{.log = log},
          .inputs = {lines},
          .outputs = {y},
          .work_bytes = 4 * lines.bytes(),
          .overwritable = 1});
  return Reshape(b, y, x.shape);
}

// Dividing by the largest magnitude first keeps the powers in range.
View UnitLengthBySteps(Builder& b, const View& x, int axis, int p) {
  const View largest = Max(b, Reduce(b, FoldOp::kMax, x, {axis}, true),
                           Neg(b, Reduce(b, FoldOp::kMin, x, {axis}, true)));
  const View zero = Equal(b, largest, 0.0);
  const View unusable = Or(b, zero, Apply(b, MapOp::kIsInf, {largest}));
  const View scaled = Div(b, x, Where(b, unusable, 1.0, largest));
  const View sum =
      Reduce(b, FoldOp::kSum, p == 1 ? Summand::kAbs : Summand::kSquare, scaled, {axis}, true);
  return Div(b, scaled, Where(b, zero, 1.0, p == 1 ? sum : Sqrt(b, sum)));
}

Normalized NormalizeBySteps(Builder& b, const View& x, const Normalization& how) {
  const auto inverse_root = [&](const View& variance) {
    return Div(b, 1.0, Sqrt(b, Add(b, variance, how.epsilon)));
  };
  Normalized result;
  if (how.norm == Norm::kStandard) {
    const Moments moments = MomentsOf(b, x, {1});
    const View inverse = inverse_root(moments.variance);
    result = {Mul(b, moments.centered, inverse), Select(moments.mean, 1, 0), Select(inverse, 1, 0)};
  } else if (how.norm == Norm::kRootMeanSquare) {
    result.y = Mul(b, x, inverse_root(Reduce(b, FoldOp::kMean, Summand::kSquare, x, {1}, true)));
  } else {
    result.y = UnitLengthBySteps(b, x, 1, 2);
  }
  if (!how.scale || x.size() == 0 || !b.ok()) return result;
  const int64_t groups = how.scale->shape[0];
  const int64_t channels = how.scale->shape[1];
  View y = Reshape(b, result.y, {-1, groups, channels, x.shape[1] / channels});
  y = Mul(b, y, Unsqueeze(b, *how.scale, 2));
  if (how.bias) y = Add(b, y, Unsqueeze(b, *how.bias, 2));
  result.y = Reshape(b, y, x.shape);
  return result;
}

DType SortType(const View& x, int64_t length) {
  if (length >> 32 != 0 && SizeOf(x.dtype) < 8) return IsReal(x) ? DType::kFloat64 : DType::kInt64;
  if (SizeOf(x.dtype) >= 4) return x.dtype;
  return IsReal(x) ? DType::kFloat32 : DType::kInt32;
}

// The values, and with `positions` those too.
Views SortLines(Builder& b, const View& x, int axis, int64_t k, bool descending, bool positions) {
  Shape shape = x.shape;
  shape[axis] = k;
  if (x.size() == 0 || k == 0)
    return {Full(b, x.dtype, shape, 0), Full(b, DType::kInt64, shape, 0)};
  const int last = x.rank() - 1;
  const int64_t length = x.shape[axis];
  const int64_t rows = x.size() / length;
  const View moved = Dense(b, Cast(b, MoveAxis(x, axis, last), SortType(x, length)));
  Views outputs = {b.NewValue(moved.dtype, {rows, k})};
  if (positions) outputs.push_back(b.NewValue(DType::kInt64, {rows, k}));
  b.Emit({.primitive = SortRows{.descending = descending},
          .inputs = {Reshape(b, moved, {rows, length})},
          .outputs = outputs,
          .work_bytes = SaturatingAdd(SaturatingMul(moved.bytes(), 2),
                                      SaturatingMul(outputs[0].bytes(), 32))});
  shape = moved.shape;
  shape[last] = k;
  for (View& output : outputs) output = MoveAxis(Reshape(b, output, shape), last, axis);
  outputs[0] = Cast(b, outputs[0], x.dtype);
  return outputs;
}

}  // namespace

View Reduce(Builder& b, FoldOp op, const View& x, Dims axes, bool keep) {
  return Reduce(b, op, Summand::kPlain, x, axes, keep);
}

View Reduce(Builder& b, FoldOp op, Summand summand, const View& x, Dims axes, bool keep) {
  Shape kept = x.shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (keep || std::ranges::find(axes, i) == axes.end()) shape.push_back(kept[i]);
  }
  if (x.size() == 0 || !b.ok()) return Full(b, x.dtype, shape, FoldOfNothing(op, x.dtype));
  if (kept == x.shape) return Reshape(b, ApplySummand(b, summand, x), shape);

  const Shape order = MemoryOrder(x);
  Shape kept_in_order(x.rank());
  Shape back(x.rank());
  for (int i = 0; i < x.rank(); ++i) {
    kept_in_order[i] = kept[order[i]];
    back[order[i]] = i;
  }
  View source = Permute(x, order);
  if (!IsReal(x) || (op != FoldOp::kSum && op != FoldOp::kMean)) {
    source = ApplySummand(b, std::exchange(summand, Summand::kPlain), source);
  }
  const bool divides = op == FoldOp::kMean && !IsReal(x);
  View y = FoldRuns(b, {.op = divides ? FoldOp::kSum : op, .summand = summand},
                    ToLineType(b, source, OnlyCompares(op)), kept_in_order);
  if (divides) {
    const int64_t count = x.size() / NumElements(kept);
    y = Div(b, x.dtype == DType::kUInt64 ? Cast(b, y, x.dtype) : y, static_cast<double>(count));
  }
  return Reshape(b, Permute(FromLineType(b, y, x.dtype, OnlyCompares(op)), back), shape);
}

View ArgReduce(Builder& b, FoldOp op, const View& x, int axis, bool last) {
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  if (x.size() == 0 || x.shape[axis] == 1) return Full(b, DType::kInt64, shape, 0);
  const View lines = AsLines(b, ToLineType(b, x, true), axis);
  return Reshape(b,
                 b.Emit(ArgReduceAxis{.largest = op == FoldOp::kMax, .last = last}, {lines},
                        DType::kInt64, {lines.shape[0], lines.shape[2]}),
                 shape);
}

View Scan(Builder& b, FoldOp op, const View& x, int axis, bool exclusive, bool reverse) {
  JoinOp join = op == FoldOp::kProduct ? JoinOp::kProduct : JoinOp::kSum;
  if (OnlyCompares(op)) join = op == FoldOp::kMax ? JoinOp::kMax : JoinOp::kMin;
  return ScanLines(b, {.op = join, .exclusive = exclusive, .reverse = reverse}, x, axis);
}

View ScanLogSumExp(Builder& b, const View& x, int axis) {
  return ScanLines(b, {.op = JoinOp::kLogSumExp}, x, axis);
}

View Softmax(Builder& b, const View& x, int axis, bool log) {
  if (x.size() == 0 || !b.ok()) return x;
  return Cast(b, SoftmaxOfReals(b, Widen(b, x), axis, log), x.dtype);
}

Moments MomentsOf(Builder& b, const View& x, Dims axes) {
  const View wide = Widen(b, x);
  // The first mean is rounded to the offset's precision; the second holds what that lost.
  const View rough = Reduce(b, FoldOp::kMean, wide, axes, true);
  const View shifted = Sub(b, wide, rough);
  const View rest = Reduce(b, FoldOp::kMean, shifted, axes, true);
  const View centered = Sub(b, shifted, rest);
  return {.mean = Add(b, rough, rest),
          .variance = Reduce(b, FoldOp::kMean, Summand::kSquare, centered, axes, true),
          .centered = centered};
}

Normalized Normalize(Builder& b, const View& x, const Normalization& how) {
  if (x.size() == 0 || !b.ok()) {
    const View nothing = how.statistics ? Full(b, x.dtype, {x.shape[0]}, NAN) : View();
    return {x, nothing, nothing};
  }
  if (x.shape[1] > kLongestRow) return NormalizeBySteps(b, x, how);
  Step step = {.primitive = NormalizeRows{.norm = how.norm, .epsilon = how.epsilon},
               .inputs = {Dense(b, x)},
               .work_bytes = 3 * x.bytes(),
               .overwritable = 1};
  if (how.scale) step.inputs.push_back(Dense(b, *how.scale));
  if (how.bias) step.inputs.push_back(Dense(b, *how.bias));
  Normalized result = {.y = b.NewValue(x.dtype, x.shape)};
  step.outputs = {result.y};
  if (how.statistics) {
    result.mean = step.outputs.emplace_back(b.NewValue(x.dtype, {x.shape[0]}));
    result.inverse_deviation = step.outputs.emplace_back(b.NewValue(x.dtype, {x.shape[0]}));
  }
  b.Emit(std::move(step));
  return result;
}

View UnitLength(Builder& b, const View& x, int axis, int p) {
  if (x.size() == 0) return x;
  const View wide = Widen(b, x);
  if (p == 1 || Product(x.shape, axis + 1, x.rank()) != 1) {
    return Cast(b, UnitLengthBySteps(b, wide, axis, p), x.dtype);
  }
  const View y = Normalize(b, Reshape(b, wide, {-1, x.shape[axis]}), {.norm = Norm::kUnitLength}).y;
  return Cast(b, Reshape(b, y, x.shape), x.dtype);
}

Ranked TopK(Builder& b, const View& x, int axis, int64_t k, bool descending) {
  const Views outputs = SortLines(b, x, axis, k, descending, true);
  return {.values = outputs[0], .indices = outputs[1]};
}

View Sort(Builder& b, const View& x, int axis, bool descending) {
  return SortLines(b, x, axis, x.shape[axis], descending, false)[0];
}

}  // namespace tensord
