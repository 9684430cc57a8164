// Matrix products and determinants.
#include "kernels/graph/lower/matmul.h"

#include <cmath>

#include "kernels/graph/lower/check.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/primitives/contraction.h"
#include "kernels/graph/registry.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/einsum.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/quantized_sums.h"

namespace tensord {
namespace {

bool BroadcastsTo(Dims shape, Dims whole) {
  const std::optional<Shape> both = BroadcastShapes(shape, whole);
  return both && Dims(*both) == whole;
}

// The operands of NumPy's matmul, in which a vector stands for a row on the left and for a column
// on the right.
struct Factors {
  // Drops the axes that were added to vectors.
  View Trimmed(View product) const {
    if (left_is_vector) product = Select(product, product.rank() - 2, 0);
    return right_is_vector ? Select(product, product.rank() - 1, 0) : product;
  }

  View left;
  View right;
  bool left_is_vector;
  bool right_is_vector;
};

absl::StatusOr<Factors> ReadFactors(Builder& b, const Args& args) {
  const View& x = args.Input("a");
  const View& y = args.Input("b");
  const auto misfit = [&](std::string_view rule) {
    return Invalid("a has shape ", FormatDims(x.shape), " and b ", FormatDims(y.shape), ", but ",
                   rule);
  };
  if (x.rank() == 0 || y.rank() == 0) return misfit("each needs an axis; mul takes scalars");
  Factors f = {.left = x.rank() == 1 ? Unsqueeze(b, x, 0) : x,
               .right = y.rank() == 1 ? Unsqueeze(b, y, 1) : y,
               .left_is_vector = x.rank() == 1,
               .right_is_vector = y.rank() == 1};
  if (x.shape.back() != f.right.shape[f.right.rank() - 2]) {
    return misfit("a must have as many columns as b has rows");
  }
  if (!BroadcastShapes(Dims(f.left.shape).first(f.left.rank() - 2),
                       Dims(f.right.shape).first(f.right.rank() - 2))) {
    return misfit("the axes before the last two must broadcast");
  }
  return f;
}

absl::StatusOr<Views> LowerMatMul(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Factors f, ReadFactors(b, args));
  return Views{f.Trimmed(MatMul(b, f.left, f.right))};
}

// alpha * product + beta * c for integers: exact if the factors are whole, else through float64.
View CombineIntegers(Builder& b, View product, double alpha, std::optional<View> c, double beta) {
  const DType dtype = product.dtype;
  const auto is_whole = [](double x) { return std::abs(x) < 0x1p63 && x == std::trunc(x); };
  const DType wide = is_whole(alpha) && (!c || is_whole(beta)) ? DType::kInt64 : DType::kFloat64;
  const auto scaled = [&](const View& x, double factor) {
    return Mul(b, Cast(b, x, wide), factor);
  };
  product = scaled(product, alpha);
  return Cast(b, c ? Add(b, product, scaled(*c, beta)) : product, dtype);
}

absl::StatusOr<Views> LowerGemm(Builder& b, const Args& args) {
  View x = args.Input("a");
  View y = args.Input("b");
  if (x.rank() == 0 || y.rank() != 2) {
    return Invalid("a has shape ", FormatDims(x.shape), " and b ", FormatDims(y.shape),
                   ", but a needs an axis at least, and b exactly two");
  }
  if (args.Bool("trans_a") && x.rank() > 1) x = SwapAxes(x, x.rank() - 2, x.rank() - 1);
  if (args.Bool("trans_b")) y = SwapAxes(y, 0, 1);
  if (x.shape.back() != y.shape[0]) {
    return Invalid("after trans_a and trans_b, a has shape ", FormatDims(x.shape), " and b ",
                   FormatDims(y.shape), ", but a must have as many columns as b has rows");
  }
  Shape shape = x.shape;
  shape.back() = y.shape[1];
  if (args.Has("c") && !BroadcastsTo(args.Input("c").shape, shape)) {
    return Invalid("c has shape ", FormatDims(args.Input("c").shape),
                   ", but must broadcast to the product's, ", FormatDims(shape));
  }
  const double alpha = args.Float("alpha");
  const double beta = args.Float("beta");
  std::optional<View> c;
  if (args.Has("c") && beta != 0) c = args.Input("c");
  const bool is_vector = x.rank() == 1;
  if (is_vector) x = Unsqueeze(b, x, 0);
  View product;
  if (kFloatTypes.contains(x.dtype)) {
    if (c && beta != 1) c = Cast(b, Mul(b, Widen(b, *c), beta), x.dtype);
    product = ScaledMatMul(b, x, y, alpha, c);
  } else {
    product = CombineIntegers(b, MatMul(b, x, y), alpha, c, beta);
  }
  return Views{is_vector ? Select(product, 0, 0) : product};
}

absl::StatusOr<Views> LowerEinsum(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const View y, Einsum(b, args.String("equation"), args.Inputs("inputs")));
  return Views{y};
}

absl::StatusOr<Views> LowerGroupedMatMul(Builder& b, const Args& args) {
  const View& x = args.Input("input");
  const View& given = args.Input("weights");
  const Named ids = NamedInput(args, "group_indices");
  const bool transposed = args.Bool("trans_b");
  if (x.rank() != 2 || given.rank() != 3 || given.shape[transposed ? 2 : 1] != x.shape[1]) {
    return Invalid("input has shape ", FormatDims(x.shape), " and weights ",
                   FormatDims(given.shape), ", but they must be [m, k] and ",
                   transposed ? "[groups, n, k]" : "[groups, k, n]");
  }
  const View w = transposed ? SwapAxes(given, 1, 2) : given;
  if (ids.view.rank() != 2 || ids.view.shape[0] != x.shape[0]) {
    return Invalid("group_indices has shape ", FormatDims(ids.view.shape), ", but must be [",
                   x.shape[0], ",picks]: a row for each row of input");
  }
  const Shape bias_shape = {w.shape[0], w.shape[2]};
  if (args.Has("bias") && args.Input("bias").shape != bias_shape) {
    return Invalid("bias has shape ", FormatDims(args.Input("bias").shape), ", but must be ",
                   FormatDims(bias_shape), ": a row for each group");
  }
  const View groups = RequireIndices(b, ids, w.shape[0], /*from_end=*/false, "axis 0 of weights");
  const View y = GroupedMatMul(b, x, w, groups);
  if (!args.Has("bias")) return Views{y};
  return Views{Add(b, y, Take(b, args.Input("bias"), groups, 0))};
}

// A scale or a zero point of `matrices`, shaped to broadcast against them and against the product:
// one number, or one for each row of a left operand or each column of a right one.
absl::StatusOr<View> PerLine(Builder& b, const Args& args, std::string_view name,
                             const View& matrices, bool is_left) {
  View x = args.Input(name);
  if (x.size() == 1) return Reshape(b, x, {});
  if (x.rank() == 1 && is_left) x = Unsqueeze(b, x, 1);
  Shape lines = matrices.shape;
  lines[matrices.rank() - (is_left ? 1 : 2)] = 1;
  if (BroadcastsTo(x.shape, lines)) return x;
  return Invalid(name, " has shape ", FormatDims(args.Input(name).shape),
                 ", but must be a single number, or one for each ", is_left ? "row" : "column",
                 ": ", FormatDims(lines));
}

absl::StatusOr<View> IntegerProduct(Builder& b, const Args& args, const Factors& f) {
  View centered[2];
  for (const bool is_left : {true, false}) {
    const std::string_view name = is_left ? "a_zero_point" : "b_zero_point";
    const View& x = is_left ? f.left : f.right;
    View& result = centered[is_left ? 0 : 1];
    if (args.Has(name)) {
      TD_ASSIGN_OR_RETURN(const View zero_point, PerLine(b, args, name, x, is_left));
      result = Centered(b, x, zero_point);
    } else {
      result = Cast(b, x, DType::kInt32);
    }
  }
  return MatMul(b, centered[0], centered[1]);
}

absl::StatusOr<Views> LowerMatMulInteger(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Factors f, ReadFactors(b, args));
  TD_ASSIGN_OR_RETURN(const View sums, IntegerProduct(b, args, f));
  return Views{f.Trimmed(sums)};
}

absl::StatusOr<Views> LowerQLinearMatMul(Builder& b, const Args& args) {
  TD_ASSIGN_OR_RETURN(const Factors f, ReadFactors(b, args));
  TD_ASSIGN_OR_RETURN(const View sums, IntegerProduct(b, args, f));
  TD_ASSIGN_OR_RETURN(const View a_scale, PerLine(b, args, "a_scale", f.left, true));
  TD_ASSIGN_OR_RETURN(const View b_scale, PerLine(b, args, "b_scale", f.right, false));
  TD_ASSIGN_OR_RETURN(const View y_scale, PerLine(b, args, "y_scale", sums, true));
  TD_ASSIGN_OR_RETURN(const View zero_point, PerLine(b, args, "y_zero_point", sums, true));
  const View both = Mul(b, Widen(b, a_scale), Widen(b, b_scale));
  return Views{f.Trimmed(Requantized(b, sums, Div(b, both, Widen(b, y_scale)), zero_point))};
}

absl::StatusOr<Views> LowerDet(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  if (x.rank() < 2 || x.shape[x.rank() - 2] != x.shape.back()) {
    return Invalid("x has shape ", FormatDims(x.shape), ", but must be [..., n, n]");
  }
  const Dims batch = Dims(x.shape).first(x.rank() - 2);
  if (x.size() == 0) return Views{Full(b, x.dtype, batch, 1)};
  const int64_t n = x.shape.back();
  const View matrices = Dense(b, Reshape(b, Cast(b, x, DType::kFloat64), {-1, n, n}));
  const size_t work = std::min(SaturatingMul(matrices.bytes(), n), size_t{1} << 44);
  const View y = b.Emit(Determinant{}, {matrices}, DType::kFloat64, {matrices.shape[0]}, work);
  return Views{Reshape(b, Cast(b, y, x.dtype), batch)};
}

}  // namespace

void AddMatMulOps(Registry& ops) {
  ops.Add("mat_mul",
          "The matrix product, as NumPy's matmul. The axes before the last two broadcast. A vector "
          "counts as a row on the left and as a column on the right, and that axis is dropped "
          "again. Half floats add up in float32, and integers wrap.",
          LowerMatMul)
      .Input("a", kNumericTypes, "[..., m, k], or [k].")
      .AlsoCalled({"x"})
      .InputLike("b", "a", "[..., k, n], or [k].")
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[1, 2], [3, 4]]},
                              {"dtype": "float32", "values": [[5, 6], [7, 8]]}]})");

  ops.Add("gemm",
          "alpha * a b + beta * c, as in a linear layer. For integers, factors that are not whole "
          "make the result truncate and saturate.",
          LowerGemm)
      .Input("a", kNumericTypes, "[..., k].")
      .AlsoCalled({"x"})
      .InputLike("b", "a", "[k, n].")
      .InputLike("c", "a", "Broadcasts to the result, [..., n].")
      .Optional()
      .Attr("alpha", Kind::kFloat, 1.0, "Scales the product.")
      .Attr("beta", Kind::kFloat, 1.0, "Scales c, which is not read if this is 0.")
      .Attr("trans_a", Kind::kBool, false, "Swap the last two axes of a first.")
      .Attr("trans_b", Kind::kBool, false, "b is [n, k].")
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[1, 2], [3, 4]]},
                              {"dtype": "float32", "values": [[5, 6], [7, 8]]},
                              {"dtype": "float32", "values": [1, 2]}],
                   "attrs": {"trans_b": true}})");

  ops.Add("einsum",
          "Sums of products in Einstein's notation, as NumPy's einsum. A letter repeated in one "
          "input takes its diagonal, and an axis of size 1 broadcasts. Without \"->\" the result "
          "has the axes of \"...\" and then the letters that come once, in ASCII order. Inputs are "
          "multiplied in pairs, the cheapest first.",
          LowerEinsum)
      .Inputs("inputs", kNumericTypes, "Up to 64 tensors of one dtype.")
      .AlsoCalled({"x"})
      .Attr("equation", Kind::kString, "Such as \"bij,bjk->bik\".")
      .Required()
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[1, 2], [3, 4]]},
                              {"dtype": "float32", "values": [5, 6]}],
                   "attrs": {"equation": "ij,j->i"}})");

  ops.Add("grouped_mat_mul",
          "Multiplies each row by the matrices that it picks, as in a mixture of experts. The "
          "result "
          "is [m, picks, n].",
          LowerGroupedMatMul)
      .Input("input", kFloatTypes, "[m, k].")
      .AlsoCalled({"x"})
      .InputLike("weights", "input", "[groups, k, n].")
      .Index("group_indices", "[m, picks], from 0 to groups - 1.")
      .InputLike("bias", "input", "[groups, n]: each group's row is added to its products.")
      .Optional()
      .Attr("trans_b", Kind::kInt, 0.0, "Unless 0, weights is [groups, n, k].")
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[1, 2], [3, 4]]},
                              {"dtype": "float32", "values": [[[1], [0]], [[0], [1]]]},
                              {"dtype": "int64", "values": [[1], [0]]}]})");

  constexpr std::string_view kPerRow = "One number, or one for each row: [m] or [..., m, 1].";
  constexpr std::string_view kPerColumn = "One number, or one for each column: [n] or [..., 1, n].";
  ops.Add("mat_mul_integer",
          "mat_mul of a - a_zero_point and b - b_zero_point, in int32. A zero point is 0 unless it "
          "is given.",
          LowerMatMulInteger)
      .Input("a", kByteTypes, "[..., m, k], or [k].")
      .AlsoCalled({"x"})
      .Input("b", kByteTypes, "[..., k, n], or [k].")
      .InputLike("a_zero_point", "a", kPerRow)
      .Optional()
      .InputLike("b_zero_point", "b", kPerColumn)
      .Optional()
      .Example(R"({"inputs": [{"dtype": "uint8", "values": [[1, 2], [3, 4]]},
                              {"dtype": "uint8", "values": [[5, 6], [7, 8]]}],
                   "attrs": {"a_zero_point": 2}})");

  ops.Add("q_linear_mat_mul",
          "mat_mul of quantised tensors, each of which stands for (x - zero_point) * scale. The "
          "result is rounded to the nearest even and saturates, in y_zero_point's dtype.",
          LowerQLinearMatMul)
      .Input("a", kByteTypes, "[..., m, k], or [k].")
      .AlsoCalled({"x"})
      .Input("a_scale", {DType::kFloat32, DType::kFloat16, DType::kBFloat16}, kPerRow)
      .InputLike("a_zero_point", "a", kPerRow)
      .Input("b", kByteTypes, "[..., k, n], or [k].")
      .InputLike("b_scale", "a_scale", kPerColumn)
      .InputLike("b_zero_point", "b", kPerColumn)
      .InputLike("y_scale", "a_scale", kPerRow)
      .Input("y_zero_point", kByteTypes, kPerRow)
      .Example(R"({"inputs": [{"dtype": "uint8", "values": [[1, 2], [3, 4]]},
                              {"dtype": "float32", "values": 0.5}, {"dtype": "uint8", "values": 1},
                              {"dtype": "uint8", "values": [[5, 6], [7, 8]]},
                              {"dtype": "float32", "values": 0.25}, {"dtype": "uint8", "values": 0},
                              {"dtype": "float32", "values": 0.125},
                              {"dtype": "uint8", "values": 10}]})");

  ops.Add("det", "The determinant of each matrix, worked out in float64.", LowerDet)
      .Input("x", kFloatTypes, "[..., n, n].")
      .Example(R"({"inputs": [{"dtype": "float32", "values": [[1, 2], [3, 4]]}]})");
}

}  // namespace tensord
