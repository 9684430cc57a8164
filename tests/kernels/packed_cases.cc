#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/packed.h"
#include "tests/kernels/case_builder.h"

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

}  // namespace

void AddPackedCases(CaseTable& table) {
  // Every height of tile, wide and narrow, and with an edge.
  for (const int64_t m : {1, 2, 3, 4, 5, 6, 7, 13}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
      table.Add(absl::StrCat("packed_matmul/", dtype, "/rows=", m),
                Product(dtype, m, 5, 85, {.has_bias = m % 2 == 0, .has_addend = m % 3 == 0}));
    }
    table.Add(absl::StrCat("packed_integer_matmul/rows=", m), IntegerProduct(m, 3, 85));
  }
  for (const Epilogue last : {Epilogue::kRelu, Epilogue::kGelu, Epilogue::kSigmoid}) {
    table.Add(absl::StrCat("packed_matmul/deep,", EpilogueName(last)),
              Product(DType::kFloat32, 2, 1027, 19, {true, true, last}));
  }
  table.Add("packed_matmul/not_finite",
            Product(DType::kFloat32, 31, 3, 21, {true, true, Epilogue::kRelu}, Values::kSprinkled));
  table.AddLarge("packed_matmul/pieces", Product(DType::kFloat32, 150, 130, 200, {true, true}));
  table.AddLarge("packed_integer_matmul/pieces", IntegerProduct(150, 65, 200));
}

}  // namespace tensord::testing
