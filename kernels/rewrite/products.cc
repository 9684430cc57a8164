// Matrix products whose right operand is a constant.
#include <algorithm>
#include <map>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/matmul.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/reduce.h"
#include "kernels/graph/lower/views.h"
#include "kernels/graph/primitives/packed.h"
#include "kernels/ops/quantized_sums.h"
#include "kernels/rewrite/rules.h"

namespace tensord {
namespace {

// Narrower matrices would be mostly filling.
constexpr int64_t kLeastColumns = kPanelColumns / 2;

Literal Number(int64_t value) { return {.items = {static_cast<double>(value)}}; }

absl::Status CheckLeft(const Args& args, const View& x, int64_t k) {
  if (x.rank() > 0 && x.shape.back() == k) return absl::OkStatus();
  return Invalid(args.schema().name() == "gemm" ? "after trans_a and trans_b, " : "",
                 "a has shape ", FormatDims(x.shape), " and b ",
                 FormatDims({k, args.Int("columns")}),
                 ", but a must have as many columns as b has rows");
}

// x [..., k] times the panels, which gives [..., n].
View EmitProduct(Builder& b, Primitive primitive, const View& x, const View& panels, DType dtype,
                 int64_t n, const std::optional<View>& bias = std::nullopt) {
  Shape shape = x.shape;
  shape.back() = n;
  if (x.size() == 0) return Full(b, dtype, shape, 0);
  View rows = MergeAxes(b, x, 0, x.rank() - 1);
  if (rows.strides[1] != 1 || dtype != DType::kFloat32) rows = Dense(b, rows);
  const View out = b.NewValue(dtype, {rows.shape[0], n});
  if (!b.ok()) return b.NewValue(dtype, shape);
  Step step = {.primitive = std::move(primitive), .inputs = {rows, panels}, .outputs = {out}};
  if (bias) step.inputs.push_back(Dense(b, *bias));
  step.work_bytes = ContractionWork(step, SaturatingMul(out.size(), rows.shape[1]));
  b.Emit(std::move(step));
  return Reshape(b, out, shape);
}

// FuseEpilogues moves c into the product.
absl::StatusOr<Views> LowerPacked(Builder& b, const Args& args) {
  View x = args.Input("a");
  const View& panels = args.Input("b");
  if (x.dtype != DType::kFloat32) {
    return Invalid("b is float32, but a is ", x.dtype, "; cast converts one");
  }
  if (args.Bool("trans_a") && x.rank() > 1) x = SwapAxes(x, x.rank() - 2, x.rank() - 1);
  TD_RETURN_IF_ERROR(CheckLeft(args, x, panels.shape[1]));
  View y = EmitProduct(b, PackedProduct{}, x, panels, DType::kFloat32, args.Int("columns"));
  if (args.Float("alpha") != 1) y = Mul(b, y, args.Float("alpha"));
  if (!args.Has("c")) return Views{y};
  const View& c = args.Input("c");
  if (BroadcastShapes(c.shape, y.shape) != y.shape) {
    return Invalid("c has shape ", FormatDims(c.shape), ", but must broadcast to the product's, ",
                   FormatDims(y.shape));
  }
  const double beta = args.Float("beta");
  return Views{beta == 0 ? y : Add(b, y, beta == 1 ? c : Mul(b, c, beta))};
}

// a's zero point as a scalar or a column, if it has one.
absl::StatusOr<std::optional<View>> RowZeroPoints(Builder& b, const Args& args) {
  if (!args.Has("a_zero_point")) return std::nullopt;
  View zero = args.Input("a_zero_point");
  Shape rows = args.Input("a").shape;
  rows.back() = 1;
  if (zero.size() == 1) zero = Reshape(b, zero, {});
  if (zero.rank() == 1) zero = Unsqueeze(b, zero, 1);
  if (BroadcastShapes(zero.shape, rows) != rows) {
    return Invalid("a_zero_point has shape ", FormatDims(args.Input("a_zero_point").shape),
                   ", but must be a single number, or one for each row: ", FormatDims(rows));
  }
  return zero;
}

// The sum of x b, plus the bias.
View IntegerSums(Builder& b, const Args& args, View x,
                 const std::optional<View>& bias = std::nullopt) {
  const View& panels = args.Input("b");
  if (const int64_t missing = panels.shape[1] * panels.shape[3] - x.shape.back(); missing != 0) {
    Shape filling = x.shape;
    filling.back() = missing;
    x = Concat(b, {x, Full(b, x.dtype, filling, 0)}, x.rank() - 1);
  }
  return EmitProduct(b, PackedIntegerProduct{}, x, panels, DType::kInt32, args.Int("columns"),
                     bias);
}

// The sum of (a - za) b is that of a b, less za times that of b. Signed bytes gain 128, and so does
// their zero point.
View SumsOfBytes(Builder& b, const Args& args, const std::optional<View>& zero) {
  View x = args.Input("a");
  View shift = zero ? Cast(b, *zero, DType::kInt32) : b.AddScalar(DType::kInt32, 0);
  if (x.dtype == DType::kInt8) {
    x = Add(b, Cast(b, x, DType::kUInt8), 128);
    shift = Add(b, shift, 128);
  }
  const View correction = Mul(b, Neg(b, shift), args.Input("column_sums"));
  if (correction.rank() == 1) return IntegerSums(b, args, x, correction);
  return Add(b, IntegerSums(b, args, x), correction);
}

// The sum of (a - za)(b - zb) is that of (a - za) b, less zb times that of a - za.
absl::StatusOr<Views> LowerPackedInteger(Builder& b, const Args& args) {
  TD_RETURN_IF_ERROR(CheckLeft(args, args.Input("a"), args.Int("rows")));
  TD_ASSIGN_OR_RETURN(const std::optional<View> zero, RowZeroPoints(b, args));
  const auto centred = [&] {
    const View x = Cast(b, args.Input("a"), DType::kInt16);
    return zero ? Sub(b, x, Cast(b, *zero, DType::kInt16)) : x;
  };
  const View y =
      args.Has("column_sums") ? SumsOfBytes(b, args, zero) : IntegerSums(b, args, centred());
  if (!args.Has("b_zero_point")) return Views{y};
  const View sums =
      Reduce(b, FoldOp::kSum, Cast(b, centred(), DType::kInt32), {y.rank() - 1}, /*keep=*/true);
  return Views{Sub(b, y, Mul(b, sums, args.Input("b_zero_point")))};
}

const Schema& NewPacked(std::string_view name) {
  return (new Schema(name, "", LowerPacked))
      ->Input("a", kNumericTypes, "")
      .Input("b", kPanelTypes, "")
      .InputLike("c", "a", "")
      .Optional()
      .Attr("alpha", Kind::kFloat, 1.0, "")
      .Attr("beta", Kind::kFloat, 1.0, "")
      .Attr("trans_a", Kind::kBool, false, "")
      .Attr("columns", Kind::kInt, "");
}

// They have the names of what they stand for, so that errors and plans read the same.
const Schema& Packed(std::string_view op) {
  static const Schema& mat_mul = NewPacked("mat_mul");
  static const Schema& gemm = NewPacked("gemm");
  static const Schema& integer = (new Schema("mat_mul_integer", "", LowerPackedInteger))
                                     ->Input("a", kByteTypes, "")
                                     .Input("b", {DType::kInt8}, "")
                                     .InputLike("a_zero_point", "a", "")
                                     .Optional()
                                     .Input("b_zero_point", {DType::kInt32}, "")
                                     .Optional()
                                     .Input("column_sums", {DType::kInt32}, "")
                                     .Optional()
                                     .Attr("rows", Kind::kInt, "")
                                     .Attr("columns", Kind::kInt, "");
  return op == "mat_mul" ? mat_mul : op == "gemm" ? gemm : integer;
}

class Packer {
 public:
  explicit Packer(Editor& editor) : editor_(editor) {}

  void Floats(int node) {
    const std::string_view op = editor_.Op(node);
    const std::optional<Argument> flag =
        op == "gemm" ? editor_.SettingOf(node, "trans_b") : Argument(int64_t{0});
    if (!flag) return;
    const bool transposed = std::get<int64_t>(*flag) != 0;
    const Panels panels = Shared(node, transposed ? Form::kTransposed : Form::kPlain);
    if (panels.columns == 0) return;
    std::vector<Given> arguments = Without(node, "trans_b");
    arguments.push_back({"b", panels.tensor});
    arguments.push_back({"columns", Number(panels.columns)});
    editor_.Replace(node, Packed(op), arguments);
  }

  void Integers(int node) {
    const Tensor* zero = editor_.ConstantOf(node, "b_zero_point");
    if (zero == nullptr && editor_.Has(node, "b_zero_point")) return;
    const Panels panels = Shared(node, Form::kInteger);
    const int64_t n = panels.columns;
    if (n == 0) return;
    if (zero != nullptr &&
        (zero->dtype != panels.from || (zero->size() != 1 && zero->shape != Shape{n}))) {
      return;
    }
    const std::optional<Tensor> shifted = editor_.NewTensor(DType::kInt32, {n});
    if (!shifted) return;
    const absl::Span<int32_t> points(reinterpret_cast<int32_t*>(shifted->data()), n);
    for (int64_t j = 0; j < n; ++j) {
      const std::byte point = zero == nullptr ? std::byte{0} : zero->data()[j % zero->size()];
      points[j] = Signed(point, panels.from);
    }
    std::vector<Given> arguments = Without(node, "b_zero_point");
    arguments.push_back({"b", panels.tensor});
    if (panels.column_sums) arguments.push_back({"column_sums", *panels.column_sums});
    arguments.push_back({"rows", Number(panels.rows)});
    arguments.push_back({"columns", Number(n)});
    if (std::ranges::count(points, 0) != n) arguments.push_back({"b_zero_point", *shifted});
    editor_.Replace(node, Packed("mat_mul_integer"), arguments);
  }

 private:
  enum class Form : uint8_t { kPlain, kTransposed, kInteger };

  struct Panels {
    Tensor tensor;
    DType from = DType::kFloat32;
    int64_t rows = 0;
    int64_t columns = 0;                // 0 if the weights do not suit.
    std::optional<Tensor> column_sums;  // If the weights are small enough to multiply bytes.
  };

  // Unsigned bytes lose 128, and so do their zero points.
  static int Signed(std::byte x, DType dtype) {
    return std::to_integer<int>(dtype == DType::kInt8 ? x ^ std::byte{0x80} : x) - 128;
  }

  std::vector<Given> Without(int node, std::string_view parameter) const {
    std::vector<Given> arguments = editor_.Arguments(node);
    std::erase_if(arguments,
                  [&](const Given& x) { return x.parameter == "b" || x.parameter == parameter; });
    return arguments;
  }

  // Layers that share their weights share the panels too.
  Panels Shared(int node, Form form) {
    const std::string_view name = editor_.OriginOf(node, "b");
    if (name.empty()) return Pack(editor_.ConstantOf(node, "b"), form);
    const auto [it, is_new] = packed_.try_emplace({name, form});
    if (is_new) it->second = Pack(editor_.ConstantOf(node, "b"), form);
    return it->second;
  }

  Panels Pack(const Tensor* w, Form form) {
    if (w == nullptr || w->shape.size() != 2 || w->size() == 0) return {};
    const bool transposed = form == Form::kTransposed;
    const int64_t k = w->shape[transposed ? 1 : 0];
    const int64_t n = w->shape[transposed ? 0 : 1];
    if (n < kLeastColumns) return {};
    if (form == Form::kInteger)
      return kByteTypes.contains(w->dtype) ? PackBytes(*w, k, n) : Panels();
    if (w->dtype != DType::kFloat32) return {};
    const std::optional<Tensor> y =
        editor_.NewTensor(PanelType(editor_), {PanelCount(n), k, kPanelColumns});
    if (!y) return {};
    PackPanels(reinterpret_cast<const float*>(w->data()), k, n, transposed ? 1 : n,
               transposed ? k : 1, y->dtype, y->data());
    return {*y, w->dtype, k, n};
  }

  static bool HasSmallPairs(const Tensor& w, int64_t k, int64_t n) {
    const std::byte* from = w.data();
    int most = 0;
    for (int64_t i = 0; i + 1 < k; i += 2) {
      for (int64_t j = i * n; j < (i + 1) * n; ++j) {
        most = std::max(
            most, std::abs(Signed(from[j], w.dtype)) + std::abs(Signed(from[j + n], w.dtype)));
      }
    }
    return most <= kMostPairMagnitude;
  }

  std::optional<Tensor> ColumnSums(const Tensor& w, int64_t k, int64_t n) {
    std::optional<Tensor> sums = editor_.NewTensor(DType::kInt32, {n});
    if (!sums) return sums;
    auto* to = reinterpret_cast<uint32_t*>(sums->data());
    const std::byte* from = w.data();
    const DType dtype = w.dtype;
    std::fill_n(to, n, 0);
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t j = 0; j < n; ++j) to[j] += Signed(from[i * n + j], dtype);
    }
    return sums;
  }

  Panels PackBytes(const Tensor& w, int64_t k, int64_t n) {
    const std::optional<Tensor> sums = HasSmallPairs(w, k, n) ? ColumnSums(w, k, n) : std::nullopt;
    const int64_t group = sums ? 4 : 2;
    const int64_t groups = (k + group - 1) / group;
    const std::optional<Tensor> y =
        editor_.NewTensor(DType::kInt8, {PanelCount(n), groups, kPanelColumns, group});
    if (!y) return {};
    auto* to = reinterpret_cast<int8_t*>(y->data());
    const std::byte* from = w.data();
    const DType dtype = w.dtype;
    std::fill_n(to, y->size(), 0);
    for (int64_t i = 0; i < k; ++i) {
      int8_t* row = to + i / group * kPanelColumns * group + i % group;
      for (int64_t j = 0; j < n; ++j) {
        row[(j / kPanelColumns * groups * kPanelColumns + j % kPanelColumns) * group] =
            static_cast<int8_t>(Signed(from[i * n + j], dtype));
      }
    }
    return {*y, dtype, k, n, sums};
  }

  Editor& editor_;
  std::map<std::pair<std::string_view, Form>, Panels> packed_;
};

}  // namespace

void PackProducts(Editor& editor) {
  Packer packer(editor);
  for (const int node : editor.order()) {
    const std::string_view op = editor.Op(node);
    if (op == "mat_mul" || op == "gemm") packer.Floats(node);
    if (op == "mat_mul_integer") packer.Integers(node);
  }
}

}  // namespace tensord
