// The cases of StridedCopy, Convert and Affine.
#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/kernels/case_builder.h"

namespace tensord::testing {
namespace {

using absl::StrCat;
using enum DType;

constexpr int64_t kVast = int64_t{1} << 50;
// Odd, and long enough to hold every special value.
constexpr int64_t kAllValues = 571;

std::vector<View> Split(const View& x, int axis, const Numbers& sizes) {
  std::vector<View> parts;
  View part = x;
  for (const int64_t size : sizes) {
    part.shape[axis] = size;
    parts.push_back(part);
    part.offset += size * x.strides[axis];
  }
  return parts;
}

View Restride(View x, const Shape& shape, const Shape& strides) {
  x.shape = shape;
  x.strides = strides;
  return x;
}

CaseTable::Build SplitCase(DType dtype, const Shape& shape, int axis, const Numbers& sizes) {
  return
      [=](CaseBuilder& b) { b.Copy(Split(b.Input(dtype, shape), axis, sizes), sizes.size() > 99); };
}

CaseTable::Build ViewCase(DType dtype, int64_t size, const Shape& shape, const Shape& strides) {
  return [=](CaseBuilder& b) { b.Copy({Restride(b.Input(dtype, {size}), shape, strides)}); };
}

void AddStridedCopyCases(CaseTable& table) {
  for (const DType dtype : kAllDTypes) {
    table.Add(StrCat("strided_copy/", dtype, "/uneven_split"),
              SplitCase(dtype, {13, 71}, 1, {1, 2, 3, 5, 9, 17, 34}));
  }
  for (const DType dtype : {kUInt8, kFloat16, kFloat32, kInt64}) {
    const auto add = [&](const char* name, const CaseTable::Build& build) {
      table.Add(StrCat("strided_copy/", dtype, "/", name), build);
    };
    add("even_split", SplitCase(dtype, {9, 192}, 1, {16, 48, 64, 64}));
    add("middle_axis", SplitCase(dtype, {5, 7, 12}, 1, {2, 1, 4}));
    add("outer_axis", SplitCase(dtype, {7, 33}, 0, {3, 4}));
    add("columns", SplitCase(dtype, {301, 3}, 1, {1, 1, 1}));
    add("long_rows", SplitCase(dtype, {2, 4200}, 1, {2099, 2101}));
    add("scalar", ViewCase(dtype, 1, {}, {}));
    add("transpose", ViewCase(dtype, 37 * 19, {19, 37}, {1, 19}));
    add("permute", ViewCase(dtype, 3 * 5 * 4 * 8, {4, 3, 5, 8}, {8, 160, 32, 1}));
    add("broadcast", ViewCase(dtype, 21, {4, 7, 5, 3}, {0, 3, 0, 1}));
    add("broadcast_inner", ViewCase(dtype, 9, {9, 33}, {1, 0}));
    add("unit_axes", ViewCase(dtype, 200, {1, 5, 1, 16, 1}, {999, 32, 7, 1, 3}));
    add("overlapping_windows", ViewCase(dtype, 64, {49, 16}, {1, 1}));
  }
  table.Add("strided_copy/int16/parts=150", SplitCase(kInt16, {5, 450}, 1, Numbers(150, 3)));
  table.Add("strided_copy/int32/unlike_parts", [](CaseBuilder& b) {
    const View x = b.Input(kInt32, {600});
    b.Copy({Restride(x, {20, 30}, {1, 20}), Restride(x, {}, {}),
            Restride(x, {3, 4, 8}, {200, 16, 1}), Restride(x, {600}, {1})});
  });

  // No two axes of these can be merged.
  const auto reversed_axes = [](int twos) {
    Shape shape(kMaxRank, 1);
    std::fill_n(shape.begin(), twos, 2);
    Shape strides;
    for (int axis = 0; axis < kMaxRank; ++axis) strides.push_back(int64_t{1} << axis);
    return ViewCase(kUInt16, int64_t{1} << twos, shape, strides);
  };
  table.Add("strided_copy/uint16/rank=16", reversed_axes(10));
  table.AddLarge("strided_copy/uint16/rank=16,no_unit_axes", reversed_axes(kMaxRank));
  table.AddLarge("strided_copy/float32/rows=70001", SplitCase(kFloat32, {70001, 12}, 1, {4, 8}));
  table.AddLarge("strided_copy/uint8/odd_rows", SplitCase(kUInt8, {9001, 131}, 1, {1, 67, 63}));
  table.AddLarge("strided_copy/int64/vast_rows",
                 SplitCase(kInt64, {2, 150001}, 1, {100000, 50001}));
  table.AddLarge("strided_copy/int16/parts=65536",
                 SplitCase(kInt16, {3, 65536}, 1, Numbers(65536, 1)));
  table.AddLarge("strided_copy/float32/transpose,large",
                 ViewCase(kFloat32, 601 * 503, {601, 503}, {1, 601}));
}

CaseTable::Build ConvertCase(DType from, DType to, const Shape& shape) {
  return [=](CaseBuilder& b) { b.Apply(Convert{}, {b.Input(from, shape)}, to, shape); };
}

void AddConvertCases(CaseTable& table) {
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      if (from == to) continue;
      table.Add(StrCat("convert/", from, "/to=", to), ConvertCase(from, to, {kAllValues}));
    }
  }
  for (const int64_t size : {1, 7, 16, 33}) {
    table.Add(StrCat("convert/float32/to=float16,size=", size),
              ConvertCase(kFloat32, kFloat16, {size}));
  }
  table.Add("convert/int8/to=float64,empty", ConvertCase(kInt8, kFloat64, {kVast, 0, kVast}));
  table.AddLarge("convert/float32/to=float16,large", ConvertCase(kFloat32, kFloat16, {600011}));
  table.AddLarge("convert/uint8/to=bfloat16,large", ConvertCase(kUInt8, kBFloat16, {600011}));
}

CaseTable::Build AffineCase(DType dtype, Affine op, const Shape& shape, bool in_place = false,
                            Values values = Values::kSpecial) {
  op.wide = op.wide || dtype == kFloat64 || kIntegerTypes.contains(dtype);
  return [=](CaseBuilder& b) {
    const View x = b.Input(dtype, shape, values);
    if (in_place) {
      b.ApplyInPlace(op, b.Copy({x}));
    } else {
      b.Apply(op, {x}, dtype, shape);
    }
  };
}

void AddAffineCases(CaseTable& table) {
  const Affine plain = {.scale = 0.3, .bias = -1.7};
  const std::array<std::pair<const char*, Affine>, 8> ops = {{
      {"plain", plain},
      {"identity", {}},
      {"bias_first", {.scale = -2.5, .bias = 0.1, .bias_first = true}},
      {"relu", {.scale = -1, .bias = -0.0, .activation = Activation::kRelu}},
      {"relu6", {.scale = 0.05, .bias = 1, .bias_first = true, .activation = Activation::kRelu6}},
      {"leaky_relu", {.scale = 3, .bias = 7, .alpha = 0.2, .activation = Activation::kLeakyRelu}},
      {"infinite_scale", {.scale = INFINITY, .activation = Activation::kRelu}},
      {"wide", {.scale = 1e-40, .bias = 0x1p-140, .wide = true}},
  }};
  for (const DType dtype : kAllDTypes) {
    if (dtype == kBool) continue;
    for (const auto& [name, op] : ops) {
      table.Add(StrCat("affine/", dtype, "/", name), AffineCase(dtype, op, {kAllValues}));
    }
    table.Add(StrCat("affine/", dtype, "/in_place"), AffineCase(dtype, plain, {kAllValues}, true));
  }
  // Small 64-bit integers, whose results are small too or pass 2^53 only through the factor.
  for (const DType dtype : {kInt64, kUInt64}) {
    table.Add(
        StrCat("affine/", dtype, "/small_values"),
        AffineCase(dtype, {.scale = 12345.678, .bias = -2e4}, {99}, false, Values::kPositive));
    table.Add(StrCat("affine/", dtype, "/large_factor"),
              AffineCase(dtype, {.scale = 0x1p60, .bias = 1}, {99}, false, Values::kPositive));
  }
  for (const int64_t size : {1, 7, 16, 33}) {
    table.Add(StrCat("affine/float32/size=", size),
              AffineCase(kFloat32, plain, {size}, false, Values::kModerate));
  }
  table.Add("affine/float32/empty", AffineCase(kFloat32, plain, {0, kVast, kVast}));
  table.AddLarge("affine/float32/large", AffineCase(kFloat32, plain, {600011}));
  table.AddLarge("affine/float16/in_place,large", AffineCase(kFloat16, plain, {600011}, true));
}

}  // namespace

void AddDenseCases(CaseTable& table) {
  AddStridedCopyCases(table);
  AddConvertCases(table);
  AddAffineCases(table);
}

}  // namespace tensord::testing
