// The cases of Join, Gather, Scatter and TruePositions, and those of StridedCopy that transpose.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/movement.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

using absl::StrCat;
using enum DType;
using Build = CaseTable::Build;

constexpr DType kOfEachWidth[] = {kUInt8, kFloat16, kFloat32, kInt64};

View Restride(View x, const Shape& shape, const Shape& strides) {
  x.shape = shape;
  x.strides = strides;
  return x;
}

// Axis i is axis order[i] of a dense input.
View Permuted(CaseBuilder& b, DType dtype, const Shape& shape, const Shape& order) {
  const View x = b.Input(dtype, shape);
  View y = x;
  for (size_t i = 0; i < order.size(); ++i) {
    y.shape[i] = x.shape[order[i]];
    y.strides[i] = x.strides[order[i]];
  }
  return y;
}

void AddTransposeCases(CaseTable& table) {
  const auto permute = [](DType dtype, const Shape& shape, const Shape& order) -> Build {
    return [=](CaseBuilder& b) { b.Copy({Permuted(b, dtype, shape, order)}); };
  };
  for (const DType dtype : kOfEachWidth) {
    const std::string name = StrCat("strided_copy/", dtype, "/transpose,");
    table.Add(name + "tiles", permute(dtype, {135, 67}, {1, 0}));
    table.Add(name + "planes", permute(dtype, {2, 33, 3, 17}, {3, 0, 2, 1}));
    table.Add(name + "few_rows", permute(dtype, {2, 3, 70}, {0, 2, 1}));
    table.Add(name + "few_columns", permute(dtype, {2, 70, 3}, {0, 2, 1}));
    table.Add(name + "pairs", permute(dtype, {18, 17, 2}, {1, 0, 2}));
  }
  table.AddLarge("strided_copy/uint8/transpose,lines", permute(kUInt8, {384, 320}, {1, 0}));
  table.AddLarge("strided_copy/float32/transpose,narrow", permute(kFloat32, {3, 44001}, {1, 0}));
  table.AddLarge("strided_copy/int16/transpose,large", permute(kInt16, {1031, 1021}, {1, 0}));
}

Build ConcatCase(DType dtype, const Shape& shape, int axis, const Numbers& sizes) {
  return [=](CaseBuilder& b) {
    Join op;
    Views parts;
    Shape whole = shape;
    whole[axis] = 0;
    for (const int64_t size : sizes) {
      Shape part = shape;
      part[axis] = size;
      parts.push_back(b.Input(dtype, part));
      op.boxes.push_back({.corner = whole[axis] * DenseStrides(part)[axis]});
      whole[axis] += size;
    }
    b.Apply(op, parts, dtype, whole);
  };
}

// Two planes with a margin of one value at the top and on the left, and mirrored on the right.
Build MarginsCase(DType dtype, int64_t rows, int64_t columns) {
  return [=](CaseBuilder& b) {
    const View x = b.Input(dtype, {2, rows, columns});
    const View fill = b.Input(dtype, {});
    const int64_t width = 1 + columns + 3;
    b.Apply(Join{{{0}, {width}, {width + 1}, {width + 1 + columns, 0b100}}},
            {Restride(fill, {2, 1, width}, {0, 0, 0}), Restride(fill, {2, rows, 1}, {0, 0, 0}), x,
             Restride(x, {2, rows, 3}, x.strides)},
            dtype, {2, rows + 1, width});
  };
}

// Margins of one constant on every axis, around a tensor with gaps between its rows.
Build PadCase(DType dtype, const Shape& inner, const Shape& before, const Shape& after,
              bool zeros = false) {
  return [=](CaseBuilder& b) {
    Shape wider = inner;
    wider.back() += 3;
    Views parts = {Restride(b.Input(dtype, wider), inner, DenseStrides(wider))};
    const View fill = b.Input(dtype, {}, Values::kPositive);
    if (zeros) memset(b.data(fill), 0, SizeOf(dtype));
    Shape shape = inner;
    for (size_t i = 0; i < shape.size(); ++i) shape[i] += before[i] + after[i];
    const Shape strides = DenseStrides(shape);
    Join op = {{{0}}};
    Shape sizes = shape;
    for (size_t i = 0; i < shape.size(); ++i) {
      for (const int64_t start : {int64_t{0}, before[i] + inner[i]}) {
        sizes[i] = start == 0 ? before[i] : after[i];
        if (sizes[i] == 0) continue;
        op.boxes.push_back({op.boxes[0].corner + start * strides[i]});
        parts.push_back(Restride(fill, sizes, Shape(shape.size())));
      }
      op.boxes[0].corner += before[i] * strides[i];
      sizes[i] = inner[i];
    }
    b.Apply(op, parts, dtype, shape);
  };
}

Build FlipCase(DType dtype, const Shape& shape, const Shape& order, uint32_t flipped) {
  return [=](CaseBuilder& b) {
    const View x = Permuted(b, dtype, shape, order);
    b.Apply(Join{{{0, flipped}}}, {x}, dtype, x.shape);
  };
}

void AddJoinCases(CaseTable& table) {
  for (const DType dtype : kOfEachWidth) {
    const std::string name = StrCat("join/", dtype, "/");
    table.Add(name + "first_axis", ConcatCase(dtype, {0, 33}, 0, {3, 1, 9}));
    table.Add(name + "last_axis", ConcatCase(dtype, {13, 0}, 1, {1, 2, 3, 5, 17, 34}));
    table.Add(name + "lines", ConcatCase(dtype, {5, 0, 64}, 1, {1, 2}));
    table.Add(name + "margins", MarginsCase(dtype, 14, 19));
    table.Add(name + "pad", PadCase(dtype, {2, 3, 14, 19}, {1, 0, 2, 1}, {0, 2, 1, 3}));
    table.Add(name + "pad,zeros", PadCase(dtype, {300, 7}, {0, 0}, {1, 2}, /*zeros=*/true));
    table.Add(name + "flip_inner", FlipCase(dtype, {3, 77}, {0, 1}, 0b10));
    table.Add(name + "flip_outer", FlipCase(dtype, {3, 5, 16}, {0, 1, 2}, 0b011));
    table.Add(name + "flip_transposed", FlipCase(dtype, {35, 18}, {1, 0}, 0b10));
  }
  table.Add("join/float32/rows_in_turn", ConcatCase(kFloat32, {31, 0}, 1, {16, 17, 45}));
  table.AddLarge("join/float32/rows_in_turn,large",
                 ConcatCase(kFloat32, {701, 0}, 1, {16, 17, 45}));
  table.Add("join/float32/long_rows", ConcatCase(kFloat32, {3, 0}, 1, {701, 1, 600}));
  table.Add("join/float32/transposed_parts", [](CaseBuilder& b) {
    const Views parts = {b.Input(kFloat32, {20, 3}), Permuted(b, kFloat32, {33, 20}, {1, 0}),
                         b.Input(kFloat32, {20, 2})};
    b.Apply(Join{{{0}, {3}, {36}}}, parts, kFloat32, {20, 38});
  });
  table.AddLarge("join/int16/parts=1000", ConcatCase(kInt16, {13, 0}, 1, Numbers(1000, 3)));
  table.AddLarge("join/int16/odd_rows", ConcatCase(kInt16, {1500, 0}, 1, {91, 3, 32, 41}));
  table.AddLarge("join/float32/margins,large", MarginsCase(kFloat32, 301, 257));
}

// Positions along an axis of `size`; with `from_end`, negative ones too.
View Positions(CaseBuilder& b, DType dtype, const Shape& shape, int64_t size, bool from_end) {
  Numbers numbers = b.Ids(NumElements(shape), from_end ? 2 * size : size);
  for (int64_t& number : numbers) number -= from_end ? size : 0;
  return Restride(b.Index(dtype, numbers), shape, DenseStrides(shape));
}

Build GatherCase(DType dtype, const Shape& x, const Shape& indices, DType index_type = kInt64,
                 bool from_end = true, const Shape& order = {0, 1, 2}) {
  return [=](CaseBuilder& b) {
    const View data = Permuted(b, dtype, x, order);
    b.Apply(Gather{}, {data, Positions(b, index_type, indices, data.shape[1], from_end)}, dtype,
            {data.shape[0], indices[1], data.shape[2]});
  };
}

// A check of the indices and then the gather, as an operator is lowered. `edits` are pairs of a
// position and the index there.
Build CheckedGatherCase(const Shape& x, const Shape& indices, CheckRange check,
                        const std::vector<std::pair<int64_t, int64_t>>& edits) {
  return [=](CaseBuilder& b) {
    const View data = b.Input(kFloat32, x);
    Numbers numbers = b.Ids(NumElements(indices), x[1]);
    for (const auto& [position, index] : edits) numbers[position] = index;
    const View flat = b.Index(kInt64, numbers);
    b.AddStep(check, {flat}, {});
    b.Apply(Gather{}, {data, Restride(flat, indices, DenseStrides(indices))}, kFloat32,
            {x[0], indices[1], x[2]});
  };
}

void AddCheckedGatherCases(CaseTable& table) {
  const std::pair<Shape, Shape> shapes[] = {{{3, 11, 1}, {3, 301, 1}},
                                            {{2, 11, 19}, {1, 23, 1}},
                                            {{2, 11, 70}, {1, 23, 1}},
                                            {{3, 11, 5}, {3, 8, 5}}};
  for (const auto& [x, indices] : shapes) {
    const std::string name = StrCat("gather/float32/checked,", FormatDims(x), ",");
    const int64_t last = NumElements(indices) - 1;
    const CheckRange axis = {-11, 10};
    table.Add(name + "ends", CheckedGatherCase(x, indices, axis, {{5, 10}, {14, -11}}));
    table.Add(name + "fault=high", CheckedGatherCase(x, indices, axis, {{last, 11}}));
    table.Add(name + "fault=low", CheckedGatherCase(x, indices, axis, {{6, -12}}));
    table.Add(name + "fault=two",
              CheckedGatherCase(x, indices, axis, {{9, INT64_MIN}, {last, INT64_MAX}}));
    table.Add(name + "fault=stricter", CheckedGatherCase(x, indices, {0, 10}, {{7, -1}}));
  }
}

void AddGatherCases(CaseTable& table) {
  for (const DType dtype : kOfEachWidth) {
    const std::string name = StrCat("gather/", dtype, "/");
    table.Add(name + "rows", GatherCase(dtype, {3, 11, 48}, {1, 23, 1}, kInt32, false));
    table.Add(name + "rows_from_end", GatherCase(dtype, {2, 11, 19}, {2, 23, 1}));
    table.Add(name + "pairs", GatherCase(dtype, {5, 11, 2}, {1, 9, 1}));
    table.Add(name + "last_axis", GatherCase(dtype, {7, 40, 1}, {7, 53, 1}, kInt32));
    table.Add(name + "elements", GatherCase(dtype, {3, 6, 21}, {3, 8, 21}));
    table.Add(name + "strided", GatherCase(dtype, {6, 5, 7}, {1, 4, 1}, kInt64, true, {2, 0, 1}));
  }
  table.Add("gather/float32/one_index", GatherCase(kFloat32, {9, 4, 5}, {9, 1, 1}));
  table.Add("gather/float32/one_element", GatherCase(kFloat32, {1, 4, 1}, {1, 1, 1}));
  table.Add("gather/float32/rows_apart",
            GatherCase(kFloat32, {6, 3, 8}, {1, 7, 1}, kInt64, false, {1, 0, 2}));
  table.Add("gather/float32/shared_elements", GatherCase(kFloat32, {3, 6, 5}, {1, 8, 5}));
  table.AddLarge("gather/int64/vast_rows", GatherCase(kInt64, {2, 3, 20001}, {1, 2, 1}));
  table.AddLarge("gather/float32/large", GatherCase(kFloat32, {3, 5000, 1}, {3, 44011, 1}));
}

// Scatters into a new output, and then again in place.
Build ScatterCase(DType dtype, Combine combine, const Shape& x, const Shape& indices,
                  DType index_type = kInt64) {
  return [=](CaseBuilder& b) {
    Values values = combine == Combine::kSet ? Values::kSpecial : Values::kModerate;
    if (combine == Combine::kMax || combine == Combine::kMin) values = Values::kSprinkled;
    const View data = b.Input(dtype, x, values);
    const View first = Positions(b, index_type, indices, x[1], true);
    const View second = Positions(b, index_type, indices, x[1], true);
    const View updates = b.Input(dtype, {x[0], indices[1], x[2]}, values);
    const View y = b.Apply(Scatter{combine}, {data, first, updates}, dtype, x);
    b.AddStep(Scatter{combine}, {y, second, updates}, {y});
  };
}

void AddScatterCases(CaseTable& table) {
  using enum Combine;
  for (const Combine combine : {kSet, kAdd, kMul, kMax, kMin}) {
    for (const DType dtype : kAllDTypes) {
      const std::string name = StrCat("scatter/", dtype, "/", Scatter{combine}.Describe());
      table.Add(name + ",rows", ScatterCase(dtype, combine, {1, 12, 9}, {1, 18, 1}));
      table.Add(name + ",elements", ScatterCase(dtype, combine, {2, 5, 3}, {2, 4, 3}, kInt32));
    }
  }
  for (const Combine combine : {kSet, kAdd}) {
    const auto add = [&](const char* name, const Shape& x, const Shape& indices) {
      table.Add(StrCat("scatter/float32/", Scatter{combine}.Describe(), ",", name),
                ScatterCase(kFloat32, combine, x, indices));
    };
    add("flat", {1, 90, 1}, {1, 4100, 1});
    add("one_place", {1, 1, 2}, {1, 300, 1});
    add("last_axis", {3, 40, 1}, {3, 300, 1});
    add("shared_rows", {3, 9, 20}, {1, 21, 1});
    add("shared_elements", {2, 9, 5}, {1, 21, 5});
    add("few_rows", {3, 9, 700}, {3, 2, 1});
    add("columns", {1, 9, 50}, {1, 19, 50});
    add("short_columns", {2, 5, 33}, {2, 7, 33});
    add("slabs", {3, 30, 2}, {3, 70, 2});
    add("sorted_rows", {2, 900, 4}, {1, 4200, 1});
    table.AddLarge(StrCat("scatter/float32/", Scatter{combine}.Describe(), ",many_slabs"),
                   ScatterCase(kFloat32, combine, {500, 6, 4}, {500, 17, 1}));
  }
  table.AddLarge("scatter/float32/add,rows,large",
                 ScatterCase(kFloat32, kAdd, {1, 900, 32}, {1, 5000, 1}));
  table.AddLarge("scatter/float32/add,flat,large",
                 ScatterCase(kFloat32, kAdd, {1, 20001, 1}, {1, 17000, 1}));
}

// About one element in `one_in` is true; none if that is 0.
Build MaskCase(int64_t size, int64_t one_in) {
  return [=](CaseBuilder& b) {
    const View mask = b.Input(kBool, {size});
    for (int64_t i = 0; i < size; ++i) {
      b.data(mask)[i] = static_cast<std::byte>(one_in != 0 && b.Below(one_in) == 0);
    }
    b.AddStep(TruePositions{}, {mask}, {b.NewView(kInt64, {1}), b.NewView(kInt64, {size})});
  };
}

void JoinReference(const Join& op, StepData& data) {
  const Shape strides = DenseStrides(data.output(0).shape);
  for (int part = 0; part < std::ssize(op.boxes); ++part) {
    const Shape& shape = data.input(part).shape;
    for (int64_t element = 0; element < NumElements(shape); ++element) {
      int64_t to = op.boxes[part].corner;
      int64_t rest = element;
      for (size_t i = shape.size(); i-- > 0; rest /= shape[i]) {
        const bool flipped = (op.boxes[part].flipped >> i & 1) != 0;
        to += (flipped ? shape[i] - 1 - rest % shape[i] : rest % shape[i]) * strides[i];
      }
      data.Copy(0, to, part, element);
    }
  }
}

// The element of x that belongs to this one of a tensor [outer, n, inner].
int64_t Indexed(const StepData& data, int64_t element) {
  const Shape& x = data.input(0).shape;
  const Shape& indices = data.input(1).shape;
  const int64_t i = element % x[2];
  const int64_t j = element / x[2] % indices[1];
  const int64_t o = element / x[2] / indices[1];
  const int64_t index =
      data.Integer(1, (o % indices[0] * indices[1] + j) * indices[2] + i % indices[2]);
  return (o * x[1] + (index < 0 ? index + x[1] : index)) * x[2] + i;
}

void GatherReference(const Gather& /*op*/, StepData& data) {
  for (int64_t i = 0; i < data.output(0).size(); ++i) data.Copy(0, i, 0, Indexed(data, i));
}

template <typename T>
T Meet(Combine combine, T old, T update) {
  if (combine == Combine::kMax) return std::max(old, update);
  return std::min(old, update);
}

int64_t MeetIntegers(DType dtype, Combine combine, uint64_t old, uint64_t update) {
  if (combine == Combine::kAdd) return dtype == kBool ? old | update : old + update;
  if (combine == Combine::kMul) return old * update;
  return dtype == kUInt64 ? Meet(combine, old, update) : Meet<int64_t>(combine, old, update);
}

double MeetReals(Combine combine, double old, double update) {
  if (combine == Combine::kAdd || std::isnan(old) || std::isnan(update)) return old + update;
  return combine == Combine::kMul ? old * update : Meet(combine, old, update);
}

void ScatterReference(const Scatter& op, StepData& data) {
  const View& y = data.output(0);
  for (int64_t i = 0; i < y.size() && y.slot != data.input(0).slot; ++i) data.Copy(0, i, 0, i);
  for (int64_t i = 0; i < data.input(2).size(); ++i) {
    const int64_t to = Indexed(data, i);
    if (op.combine == Combine::kSet) {
      data.Copy(0, to, 2, i);
    } else if (kFloatTypes.contains(y.dtype)) {
      const double old = LoadReal(y.dtype, data.At(y, to));
      data.SetReal(0, to, MeetReals(op.combine, old, data.Real(2, i)));
    } else {
      const int64_t old = LoadInteger(y.dtype, data.At(y, to));
      data.SetInteger(0, to, MeetIntegers(y.dtype, op.combine, old, data.Integer(2, i)));
    }
  }
}

void TruePositionsReference(const TruePositions& /*op*/, StepData& data) {
  int64_t count = 0;
  for (int64_t i = 0; i < data.input(0).size(); ++i) {
    data.SetInteger(TruePositions::kPositions, i, 0);
    if (data.Integer(0, i) != 0) data.SetInteger(TruePositions::kPositions, count++, i);
  }
  data.SetInteger(TruePositions::kCount, 0, count);
}

}  // namespace

void AddMovementCases(CaseTable& table) {
  AddTransposeCases(table);
  AddJoinCases(table);
  AddGatherCases(table);
  AddCheckedGatherCases(table);
  AddScatterCases(table);
  table.Add("true_positions/bool/one", MaskCase(1, 1));
  table.Add("true_positions/bool/none", MaskCase(300, 0));
  table.Add("true_positions/bool/all", MaskCase(2049, 1));
  table.Add("true_positions/bool/some", MaskCase(4500, 3));
  table.AddLarge("true_positions/bool/large", MaskCase(50001, 2));
}

void AddMovementReferences(ReferenceSet& references) {
  references.Add(JoinReference);
  references.Add(GatherReference);
  references.Add(ScatterReference);
  references.Add(TruePositionsReference);
}

}  // namespace tensord::testing
