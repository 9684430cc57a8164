// Cases of pooling, resampling, boxes and Fourier transforms. Their loops are in
// spatial_reference.cc.
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/fourier.h"
#include "kernels/graph/primitives/pooling.h"
#include "kernels/graph/primitives/regions.h"
#include "kernels/graph/primitives/resampling.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kDouble = DType::kFloat64;

// An input whose element i is value(i).
View Filled(CaseBuilder& c, DType dtype, const Shape& shape,
            const std::function<double(int64_t)>& value) {
  View view = c.Input(dtype, shape);
  for (int64_t i = 0; i < view.size(); ++i) {
    StoreReal(dtype, value(i), c.data(view) + i * SizeOf(dtype));
  }
  return view;
}

// A multiple of 1/8 from `low` to below `high`, so that sums of a few are exact.
double Eighths(CaseBuilder& c, int64_t low, int64_t high) {
  return static_cast<double>(8 * low + c.Below(8 * (high - low))) / 8;
}

Slide Sliding(int64_t size, int64_t kernel, int64_t stride, int64_t pad = 0, int64_t dilation = 1) {
  const int64_t slack = size + 2 * pad - (kernel - 1) * dilation - 1;
  // Rounds up, so that some last windows run past the pads.
  return {size, (slack + stride - 1) / stride + 1, kernel, stride, dilation, pad};
}

void AddPoolCases(CaseTable& table) {
  const std::vector<std::pair<Slide, Slide>> windows = {
      {Sliding(6, 2, 2), Sliding(38, 2, 2)},          {Sliding(7, 3, 2, 1), Sliding(41, 3, 2, 1)},
      {Sliding(5, 3, 1, 1), Sliding(19, 3, 1, 1)},    {Sliding(9, 4, 1, 2, 2), Sliding(5, 5, 2, 3)},
      {Sliding(3, 2, 1, 3), Sliding(50, 4, 3, 9, 2)}, {Sliding(8, 5, 1, 2), Sliding(33, 1, 1)},
      {Sliding(1, 1, 1), Sliding(4200, 2, 1, 1, 7)},  {Sliding(2, 1, 1), Sliding(300, 280, 40, 30)},
      {Sliding(4, 2, 1, 3), Sliding(9, 3, 2, 1, 2)}};
  for (size_t i = 0; i < windows.size(); ++i) {
    const auto add = [&](std::string_view name, DType dtype, Pooling pooling, bool positions) {
      const int64_t planes = windows[i].second.size > 1000 ? 1 : 3;
      const PoolWindows op = {pooling, planes, windows[i].first, windows[i].second};
      table.Add(absl::StrCat("pool_windows/", dtype, "/", name, ",window=", i),
                [=](CaseBuilder& c) {
                  const View x =
                      c.Input(dtype, {planes, op.rows.size, op.columns.size}, Values::kSprinkled);
                  const Shape shape = {planes, op.rows.count, op.columns.count};
                  std::vector<View> outputs = {c.NewView(dtype, shape)};
                  if (positions) outputs.push_back(c.NewView(DType::kInt64, shape));
                  c.AddStep(op, {x}, outputs);
                });
    };
    add("max", kFloat, Pooling::kMax, false);
    add("positions", i % 2 == 0 ? kFloat : kDouble, Pooling::kMax, true);
    add("mean", kFloat, Pooling::kMean, false);
    add("padded_mean", i % 3 == 0 ? kDouble : kFloat, Pooling::kMeanWithPads, false);
    if (i % 3 == 2) add("sum", kFloat, Pooling::kSum, false);
  }
  for (const Slide& axis :
       {Sliding(11, 3, 2, 1), Sliding(12, 5, 3, 0, 2), Sliding(9, 2, 4, 2, 3)}) {
    for (const DType dtype : {kFloat, kDouble, DType::kInt64}) {
      table.Add(absl::StrCat("add_overlaps/", dtype, "/kernel=", axis.kernel), [=](CaseBuilder& c) {
        const View x = c.Input(dtype, {2, axis.kernel, 3, axis.count, 2}, Values::kModerate);
        c.Apply(AddOverlaps{2, 3, 2, axis}, {x}, dtype, {2, 3, axis.size, 2});
      });
    }
  }
}

void AddResampleCase(CaseTable& table, DType dtype, const Resample& op) {
  const std::string name =
      absl::StrCat("resample/", dtype, "/taps=", op.rows.taps, "x", op.columns.taps,
                   ",columns=", op.columns.size, "to", op.columns.count);
  table.Add(name, [=](CaseBuilder& c) {
    std::vector<View> inputs = {
        c.Input(dtype, {op.planes, op.rows.size, op.columns.size}, Values::kSprinkled)};
    for (const TappedAxis& axis : {op.rows, op.columns}) {
      if (axis.taps == 0) continue;
      inputs.push_back(c.Input(dtype, {axis.taps, axis.count}, Values::kModerate));
      Numbers positions;
      for (int64_t i = 0; i < axis.taps * axis.count; ++i) {
        const int64_t usual = i % axis.count * axis.size / axis.count + i / axis.count;
        positions.push_back(c.Below(40) == 0 ? c.Below(axis.size) : std::min(usual, axis.size - 1));
      }
      inputs.push_back(c.Index(DType::kInt32, positions));
    }
    c.Apply(op, inputs, dtype, {op.planes, op.rows.count, op.columns.count});
  });
}

void AddResizeCases(CaseTable& table) {
  for (const Resample& op :
       {Resample{2, {3, 7, 2}, {30, 67, 2}}, Resample{3, {5, 3, 4}, {90, 47, 4}},
        Resample{1, {4, 6, 1}, {130, 21, 1}}, Resample{3, {2, 3, 2}, {2, 3, 2}},
        Resample{7, {1, 1, 0}, {40, 75, 2}}, Resample{2, {4, 5, 2}, {35, 35, 0}},
        Resample{2, {9, 4, 6}, {3, 3, 0}}}) {
    AddResampleCase(table, kFloat, op);
  }
  AddResampleCase(table, kDouble, {2, {3, 4, 2}, {5, 9, 4}});

  std::vector<ResizeTaps> tables;
  for (const Rounding rounding :
       {Rounding::kHalfDown, Rounding::kHalfUp, Rounding::kFloor, Rounding::kCeil}) {
    tables.push_back({.rounding = rounding, .denominator = 4, .origin = -1});
  }
  tables.push_back({.filter = Filter::kLinear, .taps = 2, .shift = 0.5, .denominator = 3});
  tables.push_back(
      {.filter = Filter::kLinear, .taps = 6, .numerator = -0.7, .origin = 9, .shrink = 0.4});
  tables.push_back(
      {.filter = Filter::kCubic, .exclude_outside = true, .taps = 4, .denominator = 4.5});
  for (size_t i = 0; i < tables.size(); ++i) {
    ResizeTaps op = tables[i];
    op.size = 7;
    op.count = 31;
    const DType dtype = i % 2 == 0 ? kFloat : kDouble;
    table.Add(absl::StrCat("resize_taps/", dtype, "/table=", i), [=](CaseBuilder& c) {
      const Shape shape = {op.taps, op.count};
      c.AddStep(op, {},
                {c.NewView(dtype, shape), c.NewView(DType::kInt32, shape),
                 c.NewView(DType::kBool, {op.count})});
    });
  }
}

void AddSampleCases(CaseTable& table) {
  for (int i = 0; i < 18; ++i) {
    const SamplePoints op = {.filter = static_cast<Filter>(1 << (i % 3)),
                             .beyond = static_cast<Beyond>(i / 3 % 3),
                             .is_grid = i % 4 != 1,
                             .align_corners = i >= 9,
                             .axes = 1 + i / 2 % 3,
                             .batch = 2,
                             .channels = i % 5 == 0 ? 11 : 2,
                             .points = 13,
                             .sizes = {5, i % 7 == 0 ? 1 : 4, 3}};
    const DType dtype = i % 2 == 0 ? kFloat : kDouble;
    table.Add(absl::StrCat("sample_points/", dtype, "/variant=", i), [=](CaseBuilder& c) {
      Shape shape = {op.batch, op.channels};
      shape.insert(shape.end(), op.sizes, op.sizes + op.axes);
      const View x = c.Input(dtype, shape, Values::kModerate);
      const View points = Filled(c, dtype, {op.batch, op.points * op.axes}, [&](int64_t n) {
        return n % 5 == 0 ? Eighths(c, -9, 9) : Eighths(c, -1, op.is_grid ? 1 : 4);
      });
      c.Apply(op, {x, points}, dtype, {op.batch, op.channels, op.points});
    });
  }
}

void AddRegionCases(CaseTable& table) {
  const Regions regions = {
      .boxes = 6, .channels = 2, .height = 7, .width = 9, .rows = 2, .columns = 4, .scale = 0.5};
  for (int i = 0; i < 10; ++i) {
    const DType dtype = i % 3 == 0 ? kDouble : kFloat;
    const Primitive op =
        i < 8 ? Primitive(AlignRegions{regions, (i & 1) != 0, (i & 2) != 0, (i & 4) != 0 ? 2 : 0})
              : Primitive(PoolRegions{regions});
    table.Add(absl::StrCat(op.name(), "/", dtype, "/variant=", i), [=](CaseBuilder& c) {
      const View x = c.Input(dtype, {3, 2, regions.height, regions.width}, Values::kModerate);
      // The first box dwarfs the image.
      const View boxes = Filled(c, dtype, {regions.boxes, 4}, [&](int64_t n) {
        if (n < 4) return n < 2 ? -120.0 : 136.0;
        return n % 4 < 2 ? Eighths(c, -4, 12) : Eighths(c, 6, 24);
      });
      const View images = c.Index(DType::kInt64, c.Ids(regions.boxes, 3));
      c.Apply(op, {x, boxes, images}, dtype, {regions.boxes, 2, regions.rows, regions.columns});
    });
  }
  for (const int64_t count : {1, 20, 300}) {
    for (const bool centered : {false, true}) {
      const SuppressBoxes op = {centered, centered ? 0.25F : 0, count > 1 && !centered, -1};
      table.Add(absl::StrCat("suppress_boxes/boxes=", count, ",centered=", centered),
                [=](CaseBuilder& c) {
                  const View boxes =
                      Filled(c, kFloat, {2, count, 4}, [&](int64_t) { return Eighths(c, 0, 6); });
                  const View scores = Filled(c, kFloat, {2, 2, count}, [&](int64_t n) {
                    return n % 17 == 3 ? NAN : Eighths(c, -2, 1);
                  });
                  c.Apply(op, {boxes, scores}, DType::kInt64, {2, 2, std::min<int64_t>(count, 9)});
                });
    }
  }
}

void AddFourierCases(CaseTable& table) {
  for (const UnitRoots& op : {UnitRoots{40, 40}, UnitRoots{9, 7}, UnitRoots{133, 134, -66, true}}) {
    table.Add(absl::StrCat("unit_roots/period=", op.period),
              [=](CaseBuilder& c) { c.Apply(op, {}, kDouble, {op.count, 2}); });
  }
  for (const int64_t radix : {1, 2, 4, 7}) {
    for (const bool inverse : {false, true}) {
      const int64_t length = radix * 15;
      const FourierPass op = {.outer = 2,
                              .length = length,
                              .inner = inverse ? 3 : 1,
                              .given = length + (inverse ? 2 : -4),
                              .parts = radix == 2 ? 1 : 2,
                              .radix = radix,
                              .span = 3,
                              .groups = 5,
                              .inverse = inverse};
      table.Add(
          absl::StrCat("fourier_pass/radix=", radix, ",inverse=", inverse), [=](CaseBuilder& c) {
            const View x =
                c.Input(kDouble, {op.outer, op.given, op.inner, op.parts}, Values::kModerate);
            const View roots = Filled(c, kDouble, {length, 2}, [&](int64_t n) {
              const double angle =
                  -std::numbers::pi * static_cast<double>(n - n % 2) / static_cast<double>(length);
              return n % 2 == 0 ? std::cos(angle) : std::sin(angle);
            });
            c.Apply(op, {x, roots}, kDouble, {op.outer, length, op.inner, 2});
          });
    }
  }
}

}  // namespace

void AddSpatialCases(CaseTable& table) {
  AddPoolCases(table);
  AddResizeCases(table);
  AddSampleCases(table);
  AddRegionCases(table);
  AddFourierCases(table);
}

}  // namespace tensord::testing
