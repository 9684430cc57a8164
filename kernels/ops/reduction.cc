// Operators that fold axes, or keep running results along one.
#include <numeric>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/ops.h"

namespace tensord {
namespace {

using Formula = View (*)(Builder& b, const View& x, Dims axes);

// The formula keeps the axes.
absl::StatusOr<Views> ReduceBy(Formula formula, Builder& b, const Args& args) {
  const View& x = args.Input("data");
  Shape axes;
  if (args.Has("axes")) {
    TD_ASSIGN_OR_RETURN(axes, ResolveAxes("axes", args.Ints("axes"), x, "data"));
  }
  if (axes.empty() && !args.Bool("noop_with_empty_axes")) {
    axes.resize(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  View y = Cast(b, formula(b, x, axes), x.dtype);
  for (int axis = x.rank() - 1; axis >= 0 && b.ok() && !args.Bool("keepdims"); --axis) {
    if (std::ranges::find(axes, axis) != axes.end()) y = Select(y, axis, 0);
  }
  return Views{y};
}

template <Formula kFormula>
absl::StatusOr<Views> Reducer(Builder& b, const Args& args) {
  return ReduceBy(kFormula, b, args);
}

template <FoldOp kOp, Summand kSummand = Summand::kPlain>
View Fold(Builder& b, const View& x, Dims axes) {
  return Reduce(b, kOp, kSummand, x, axes, true);
}

View AsReal(Builder& b, const View& x) {
  return kFloatTypes.contains(x.dtype) ? Widen(b, x) : Cast(b, x, DType::kFloat64);
}

View L2(Builder& b, const View& x, Dims axes) {
  return Sqrt(b, Reduce(b, FoldOp::kSum, Summand::kSquare, AsReal(b, x), axes, true));
}

View LogSum(Builder& b, const View& x, Dims axes) {
  return Log(b, Reduce(b, FoldOp::kSum, AsReal(b, x), axes, true));
}

View LogSumExp(Builder& b, const View& x, Dims axes) {
  const View real = AsReal(b, x);
  const View largest = Reduce(b, FoldOp::kMax, real, axes, true);
  const View shift = Where(b, Apply(b, MapOp::kIsInf, {largest}), 0.0, largest);
  const View sum = Reduce(b, FoldOp::kSum, Exp(b, Sub(b, real, shift)), axes, true);
  return Add(b, Log(b, sum), shift);
}

template <FoldOp kOp>
absl::StatusOr<Views> ArgExtreme(Builder& b, const Args& args) {
  const View& x = args.Input("data");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x, "data"));
  if (x.shape[axis] == 0) {
    return Invalid("data has shape ", FormatDims(x.shape), ", but axis ", axis,
                   " needs at least one element to choose from");
  }
  const View y = ArgReduce(b, kOp, x, axis, args.Bool("select_last_index"));
  return Views{args.Bool("keepdims") ? Unsqueeze(b, y, axis) : y};
}

template <FoldOp kOp>
absl::StatusOr<Views> Cumulative(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  return Views{Scan(b, kOp, x, axis, args.Bool("exclusive"), args.Bool("reverse"))};
}

absl::StatusOr<Views> LogCumSumExp(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  TD_ASSIGN_OR_RETURN(const int axis, ResolveAxis("axis", args.Int("axis"), x));
  return Views{ScanLogSumExp(b, x, axis)};
}

void AddReducer(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering,
                DTypeSet dtypes = kNumericTypes) {
  ops.Add(name, doc, lowering)
      .Input("data", dtypes, "The tensor to reduce.")
      .AlsoCalled({"x"})
      .Attr("axes", Kind::kInts, "The axes to reduce; all of them if absent or empty.")
      .Attr("keepdims", Kind::kBool, 1.0, "Whether the reduced axes stay, with size 1.")
      .Attr("noop_with_empty_axes", Kind::kBool, 0.0,
            "Takes absent or empty axes as none, so that each element is reduced alone.")
      .Example(R"({"inputs": [{"values": [[1, 0, 1], [1, 1, 0]]}], "attrs": {"axes": [1]}})");
}

void AddArgExtreme(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering) {
  ops.Add(name, doc, lowering)
      .Input("data", kAnyType, "The tensor to search.")
      .AlsoCalled({"x"})
      .Attr("axis", Kind::kInt, 0.0, "The axis to search along, which must not be empty.")
      .Attr("keepdims", Kind::kBool, 1.0, "Whether the axis stays, with size 1.")
      .Attr("select_last_index", Kind::kBool, 0.0, "Of equals, takes the last, not the first.")
      .Example(R"({"inputs": [{"values": [[0, 1, 1], [1, 0, 0]]}], "attrs": {"axis": 1}})");
}

void AddCumulative(Registry& ops, std::string_view name, std::string_view doc, Lowering lowering) {
  ops.Add(name, doc, lowering)
      .Input("x", kNumericTypes, "The tensor to run along.")
      .Attr("axis", Kind::kInt, "The axis to run along.")
      .Required()
      .Attr("exclusive", Kind::kBool, 0.0, "Leaves each element out of its own result.")
      .Attr("reverse", Kind::kBool, 0.0, "Runs from the end of the axis to its start.")
      .Example(R"({"inputs": [{"values": [1, 2, 3, 4]}], "attrs": {"axis": 0}})");
}

}  // namespace

void AddReductionOps(Registry& ops) {
  AddReducer(ops, "reduce_sum", "The sum over some axes; 0 of nothing. Integers wrap.",
             Reducer<Fold<FoldOp::kSum>>);
  AddReducer(ops, "reduce_mean",
             "The mean over some axes; NaN of nothing. Integers add in 64 bits, their mean is "
             "truncated, and that of nothing is 0.",
             Reducer<Fold<FoldOp::kMean>>);
  AddReducer(ops, "reduce_prod", "The product over some axes; 1 of nothing. Integers wrap.",
             Reducer<Fold<FoldOp::kProduct>>);
  AddReducer(ops, "reduce_max",
             "The largest element over some axes, or NaN if there is one; for bools, whether any "
             "is true. Of nothing it is -infinity, or the dtype's lowest value.",
             Reducer<Fold<FoldOp::kMax>>, kAnyType);
  AddReducer(ops, "reduce_min",
             "The smallest element over some axes, or NaN if there is one; for bools, whether all "
             "are true. Of nothing it is infinity, or the dtype's highest value.",
             Reducer<Fold<FoldOp::kMin>>, kAnyType);
  AddReducer(ops, "reduce_l1", "The sum of the magnitudes over some axes.",
             Reducer<Fold<FoldOp::kSum, Summand::kAbs>>);
  AddReducer(ops, "reduce_sum_square", "The sum of the squares over some axes.",
             Reducer<Fold<FoldOp::kSum, Summand::kSquare>>);
  AddReducer(ops, "reduce_l2",
             "The root of the sum of the squares over some axes. For integers it is computed in "
             "float64 and truncated.",
             Reducer<L2>);
  AddReducer(ops, "reduce_log_sum",
             "log(sum(data)) over some axes. For integers it is computed in float64 and truncated.",
             Reducer<LogSum>);
  AddReducer(ops, "reduce_log_sum_exp",
             "log(sum(exp(data))) over some axes, without overflow. For integers it is computed in "
             "float64 and truncated.",
             Reducer<LogSumExp>);

  AddArgExtreme(ops, "arg_max",
                "The int64 position of the largest element along an axis. A NaN beats any number.",
                ArgExtreme<FoldOp::kMax>);
  AddArgExtreme(ops, "arg_min",
                "The int64 position of the smallest element along an axis. A NaN beats any number.",
                ArgExtreme<FoldOp::kMin>);

  AddCumulative(ops, "cum_sum", "Running sums along an axis. Floats add in float64; integers wrap.",
                Cumulative<FoldOp::kSum>);
  AddCumulative(ops, "cum_prod",
                "Running products along an axis. Floats multiply in float64; integers wrap.",
                Cumulative<FoldOp::kProduct>);
  ops.Add("log_cum_sum_exp", "The running log(sum(exp(x))) along an axis, without overflow.",
          LogCumSumExp)
      .Input("x", kFloatTypes, "The tensor to run along.")
      .Attr("axis", Kind::kInt, 0.0, "The axis to run along.")
      .Example(R"({"inputs": [{"values": [0, 0, 1, 2]}]})");
}

}  // namespace tensord
