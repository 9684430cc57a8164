#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/packed.h"
#include "kernels/graph/primitives/recurrence.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

int64_t Panels(int64_t n) { return (n + kPanelColumns - 1) / kPanelColumns; }

// Rows with gaps between them.
View Spaced(CaseBuilder& b, int64_t rows, int64_t columns, Values values) {
  View x = b.Input(DType::kFloat32, {rows, columns + 3}, values);
  x.shape[1] = columns;
  return x;
}

CaseTable::Build Product(DType dtype, int64_t m, int64_t k, int64_t n, PackedProduct op,
                         Values values = Values::kModerate) {
  return [=](CaseBuilder& b) {
    Views inputs = {Spaced(b, m, k, values),
                    b.Input(dtype, {Panels(n), k, kPanelColumns}, Values::kModerate)};
    if (op.has_bias) inputs.push_back(b.Input(DType::kFloat32, {n}, Values::kModerate));
    if (op.has_addend) inputs.push_back(Spaced(b, m, n, values));
    b.Apply(op, inputs, DType::kFloat32, {m, n});
  };
}

CaseTable::Build IntegerProduct(int64_t m, int64_t pairs, int64_t n) {
  return [=](CaseBuilder& b) {
    const View x = b.Input(DType::kInt16, {m, 2 * pairs});
    const View y = b.Input(DType::kInt8, {Panels(n), pairs, kPanelColumns, 2});
    b.Apply(PackedIntegerProduct{}, {x, y}, DType::kInt32, {m, n});
  };
}

CaseTable::Build ByteProduct(int64_t m, int64_t quads, int64_t n) {
  return [=](CaseBuilder& b) {
    const View x = b.Input(DType::kUInt8, {m, 4 * quads});
    const View y = b.Input(DType::kInt8, {Panels(n), quads, kPanelColumns, 4});
    // Every pair is at the limit.
    for (int64_t i = 0; i < y.size(); i += 2) {
      const int64_t first = 1 + b.Below(kMostPairMagnitude - 1);
      const auto sign = [&] { return 2 * b.Below(2) - 1; };
      b.data(y)[i] = static_cast<std::byte>(sign() * first);
      b.data(y)[i + 1] = static_cast<std::byte>(sign() * (kMostPairMagnitude - first));
    }
    Views inputs = {x, y};
    if (m % 2 == 0) inputs.push_back(b.Input(DType::kInt32, {n}));
    b.Apply(PackedIntegerProduct{}, inputs, DType::kInt32, {m, n});
  };
}

CaseTable::Build Layer(Recurrence op, int64_t steps, int64_t batch, int64_t hidden) {
  return [=](CaseBuilder& b) {
    using Cell = Recurrence::Cell;
    const DType f32 = DType::kFloat32;
    const int64_t gates = op.cell == Cell::kLstm ? 4 : op.cell == Cell::kRnn ? 1 : 3;
    const auto floats = [&](const Shape& shape) { return b.Input(f32, shape, Values::kModerate); };
    Views inputs = {floats({steps, batch, gates * hidden}), floats({gates * hidden, hidden}),
                    floats({batch, hidden})};
    // Large weights would magnify rounding errors from step to step.
    for (int64_t i = 0; i < inputs[1].size(); ++i) {
      std::byte* weight = b.data(inputs[1]) + i * sizeof(float);
      StoreReal(f32, LoadReal(f32, weight) / static_cast<double>(hidden), weight);
    }
    if (op.cell == Cell::kLstm) inputs.push_back(floats({batch, hidden}));
    if (op.cell == Cell::kLateResetGru) inputs.push_back(floats({hidden}));
    if (op.has_lengths) inputs.push_back(b.Index(DType::kInt64, b.Ids(batch, steps + 1)));
    Views outputs = {b.NewView(f32, {steps, batch, hidden}), b.NewView(f32, {batch, hidden})};
    if (op.cell == Cell::kLstm) outputs.push_back(b.NewView(f32, {batch, hidden}));
    b.AddStep(op, inputs, outputs);
  };
}

void AddRecurrenceCases(CaseTable& table) {
  using enum Recurrence::Cell;
  for (const Recurrence::Cell cell : {kRnn, kGru, kLateResetGru, kLstm}) {
    const std::string name = absl::StrCat("recurrence/", Recurrence{cell}.Describe());
    table.Add(name, Layer({cell}, 3, 2, 19));
    table.Add(name + ",lengths", Layer({cell, false, true}, 4, 7, 3));
    table.Add(name + ",reverse,lengths", Layer({cell, true, true}, 4, 7, 16));
    table.AddLarge(name + ",shared_rows", Layer({cell, true, true}, 60, 7, 41));
    table.AddLarge(name + ",shared_units", Layer({cell, false, true}, 3, 3, 281));
  }
}

}  // namespace

void AddPackedCases(CaseTable& table) {
  // Every height of tile, wide and narrow, and with an edge.
  for (const int64_t m : {1, 2, 3, 4, 5, 6, 7, 13}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
      table.Add(absl::StrCat("packed_matmul/", dtype, "/rows=", m),
                Product(dtype, m, 5, 85, {.has_bias = m % 2 == 0, .has_addend = m % 3 == 0}));
    }
    table.Add(absl::StrCat("packed_integer_matmul/rows=", m), IntegerProduct(m, 3, 85));
    table.Add(absl::StrCat("packed_integer_matmul/bytes,rows=", m), ByteProduct(m, 3, 85));
  }
  for (const Epilogue last : {Epilogue::kRelu, Epilogue::kGelu, Epilogue::kSigmoid}) {
    table.Add(absl::StrCat("packed_matmul/deep,", EpilogueName(last)),
              Product(DType::kFloat32, 2, 1027, 19, {true, true, last}));
  }
  table.Add("packed_matmul/not_finite",
            Product(DType::kFloat32, 31, 3, 21, {true, true, Epilogue::kRelu}, Values::kSprinkled));
  table.AddLarge("packed_matmul/pieces", Product(DType::kFloat32, 150, 130, 200, {true, true}));
  table.AddLarge("packed_integer_matmul/pieces", IntegerProduct(150, 65, 200));
  table.AddLarge("packed_integer_matmul/bytes,pieces", ByteProduct(150, 33, 200));
  AddRecurrenceCases(table);
}

}  // namespace tensord::testing
