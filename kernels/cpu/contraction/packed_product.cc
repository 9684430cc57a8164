// Products with packed weights, in blocks of the output.
#include "kernels/cpu/contraction/packed_product.h"

#include "kernels/cpu/contraction/blocks.h"
#include "kernels/cpu/contraction/panels.h"

namespace tensord::cpu {
namespace {

// The rows of a block stay in the second cache while the panels stream past them.
constexpr int64_t kMostRows = 144;
// As many panels as the widest tile has.
constexpr int64_t kColumnUnit = 4 * kPanelColumns;
// Enough that the threads end at about the same time.
constexpr int64_t kPiecesForEachThread = 6;

}  // namespace

void ForEachArea(const Context& context, int64_t m, int64_t n, int64_t k,
                 absl::FunctionRef<void(const Area&)> multiply) {
  int64_t rows = EvenPart(m, kMostRows, 6);
  // Reading a weight costs as much as several multiply-adds.
  const auto column_work = static_cast<double>((rows + 4) * k);
  const double whole = column_work * static_cast<double>(n * DivideUp(m, rows));
  const double piece = context.threads() == 1
                           ? kMostPieceWork
                           : std::clamp<double>(whole / static_cast<double>(kPiecesForEachThread *
                                                                            context.threads()),
                                                kLeastPieceWork / 2.0, kMostPieceWork);
  const int64_t unit =
      m <= 6 || kColumnUnit * column_work <= 2 * piece ? kColumnUnit : kPanelColumns;
  const int64_t most =
      std::max<int64_t>(1, static_cast<int64_t>(piece / column_work) / unit) * unit;
  const int64_t columns = EvenPart(n, most, unit);
  // Few panels, for many threads or with a great depth.
  while (rows >= 24 && static_cast<double>(rows * k * columns) > 2 * piece) {
    rows = RoundUp(rows / 2, 6);
  }
  const int64_t across = DivideUp(n, columns);
  context.ForEachPiece(DivideUp(m, rows) * across, [&](int64_t i) {
    const int64_t row = i / across * rows;
    const int64_t column = i % across * columns;
    multiply({row, std::min(rows, m - row), column, std::min(columns, n - column)});
  });
}

namespace {

void RunPackedProduct(const Context& context, const Step& step, const PackedProduct& op) {
  const View& x = step.inputs[0];
  const View& y = step.inputs[1];
  const View& out = step.outputs[0];
  const View& addend = step.inputs.back();
  const int64_t k = x.shape[1];
  const int64_t n = out.shape[1];
  const auto floats = [&](const View& view) {
    return reinterpret_cast<float*>(context.data(view));
  };
  ForEachArea(context, x.shape[0], n, k, [&](const Area& at) {
    MultiplyPanels(PanelProduct{
        .m = at.rows,
        .n = at.columns,
        .k = k,
        .x = floats(x) + at.row * x.strides[0],
        .x_stride = x.strides[0],
        .y_dtype = y.dtype,
        .y = context.data(y) + at.column * k * ElementBytes(y.dtype),
        .panel_stride = k * kPanelColumns,
        .out = floats(out) + at.row * n + at.column,
        .out_stride = n,
        .bias = op.has_bias ? floats(step.inputs[2]) + at.column : nullptr,
        .addend = op.has_addend ? floats(addend) + at.row * addend.strides[0] + at.column : nullptr,
        .addend_stride = addend.strides[0],
        .epilogue = op.epilogue});
  });
}

void RunPackedIntegerProduct(const Context& context, const Step& step,
                             const PackedIntegerProduct& /*op*/) {
  const View& x = step.inputs[0];
  const View& y = step.inputs[1];
  const auto* bias = step.inputs.size() > 2
                         ? reinterpret_cast<const int32_t*>(context.data(step.inputs[2]))
                         : nullptr;
  auto* out = reinterpret_cast<int32_t*>(context.data(step.outputs[0]));
  const int64_t k = x.shape[1];
  const int64_t n = step.outputs[0].shape[1];
  ForEachArea(context, step.outputs[0].shape[0], n, k / 2, [&](const Area& at) {
    MultiplyPanels(IntegerPanelProduct{.m = at.rows,
                                       .n = at.columns,
                                       .groups = y.shape[1],
                                       .x_dtype = x.dtype,
                                       .x = context.data(x) + at.row * k * ElementBytes(x.dtype),
                                       .y = context.data(y) + at.column * k,
                                       .bias = bias != nullptr ? bias + at.column : nullptr,
                                       .out = out + at.row * n + at.column,
                                       .out_stride = n});
  });
}

}  // namespace

void AddPackedProductKernels(KernelSet& kernels) {
  kernels.Add<PackedProduct, RunPackedProduct>({DType::kFloat32});
  kernels.Add<PackedIntegerProduct, RunPackedIntegerProduct>({DType::kInt16, DType::kUInt8});
}

}  // namespace tensord::cpu
