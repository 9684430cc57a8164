// The cases of segments, quantised rows and Nearest. indexed_cases.cc has those of plain tables.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/nearest.h"
#include "kernels/graph/primitives/quantized_rows.h"
#include "kernels/graph/primitives/ragged.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kMean, Reduction::kMax,
                                     Reduction::kMin, Reduction::kSqrt};

DType IndexType(int64_t seed) { return seed % 2 == 0 ? DType::kInt32 : DType::kInt64; }

Numbers OffsetsOf(Numbers lengths) {
  lengths.insert(lengths.begin(), 0);
  std::partial_sum(lengths.begin(), lengths.end(), lengths.begin());
  return lengths;
}

void Set(CaseBuilder& b, const View& x, int64_t at, double value) {
  StoreReal(x.dtype, value, b.data(x) + at * SizeOf(x.dtype));
}

void AddSegmentReduce(CaseTable& table, Reduction reduction, DType dtype, int64_t width,
                      const Numbers& lengths) {
  const Numbers offsets = OffsetsOf(lengths);
  table.Add(absl::StrCat("segment_reduce/", dtype, "/", NameOf(reduction), ",width=", width,
                         ",rows=", offsets.back()),
            [=](CaseBuilder& b) {
              const View x = b.Input(dtype, {offsets.back(), width},
                                     offsets.back() < 500 ? Values::kSprinkled : Values::kPositive);
              b.Apply(SegmentReduce{reduction}, {x, b.Index(IndexType(width), offsets)}, dtype,
                      {std::ssize(lengths), width});
            });
}

void AddSegmentReduceCases(CaseTable& table) {
  const Numbers lengths = {0, 1, 5, 0, 0, 16, 37, 2, 0};
  for (const Reduction reduction : kReductions) {
    for (const int64_t width : {1, 3, 16, 37, 128, 203}) {
      AddSegmentReduce(table, reduction, DType::kFloat32, width, lengths);
    }
    for (const DType dtype : {DType::kFloat64, DType::kFloat16, DType::kInt8, DType::kUInt64}) {
      AddSegmentReduce(table, reduction, dtype, 12, lengths);
    }
    AddSegmentReduce(table, reduction, DType::kFloat32, 1, {3, 2500, 0, 300});
  }
  AddSegmentReduce(table, Reduction::kMin, DType::kInt32, 2, {600, 1, 2500});
  AddSegmentReduce(table, Reduction::kSqrt, DType::kFloat32, 1030, {3, 0, 6});
}

void AddCountedPaddingCases(CaseTable& table) {
  for (const Reduction reduction : kReductions) {
    for (const DType dtype : {DType::kFloat32, DType::kInt16}) {
      table.Add(absl::StrCat("gather_reduce/", dtype, "/", NameOf(reduction), ",padding_counts"),
                [=](CaseBuilder& b) {
                  const Numbers offsets = OffsetsOf({1, 1, 1, 2, 2, 2, 0, 3, 9, 600});
                  const View w = b.Input(dtype, {3, 8}, Values::kModerate);
                  const View ids = b.Index(DType::kInt64, b.Ids(offsets.back(), 3));
                  b.Apply(GatherReduce{.reduction = reduction,
                                       .padding = {.enabled = true, .id = 1},
                                       .has_offsets = true,
                                       .padding_counts = true},
                          {w, ids, b.Index(DType::kInt32, offsets)}, dtype, {10, 8});
                });
    }
  }
}

void AddQuantizedBag(CaseTable& table, GatherReduce op, int64_t width, int64_t longest,
                     bool pads = true) {
  op.padding = {.enabled = pads, .id = 2};
  op.has_offsets = true;
  table.Add(absl::StrCat("gather_reduce/bits=", op.bits, "/", NameOf(op.reduction),
                         ",width=", width, ",longest=", longest, op.has_weights ? ",weights" : ""),
            [=](CaseBuilder& b) {
              const DType real = op.bits == 8 ? DType::kFloat32 : DType::kFloat16;
              const int64_t row_bytes = CodeBytes(op.bits, width) + TrailerBytes(op.bits);
              const View w = b.Input(DType::kUInt8, {7, row_bytes});
              for (int64_t row = 1; row <= 7; ++row) {
                std::byte* trailer = b.data(w) + row * row_bytes - TrailerBytes(op.bits);
                StoreReal(real, 0.013 * static_cast<double>(row), trailer);
                StoreReal(real, 0.7 * static_cast<double>(3 - row), trailer + SizeOf(real));
              }
              const Numbers offsets = OffsetsOf({1, 0, longest, 3});
              Views inputs = {w, b.Index(IndexType(width / 2), b.Ids(offsets.back(), 7)),
                              b.Index(DType::kInt64, offsets)};
              if (op.has_weights) {
                inputs.push_back(b.Input(DType::kFloat32, {offsets.back()}, Values::kModerate));
              }
              b.Apply(op, inputs, DType::kFloat32, {4, width});
            });
}

void AddQuantizedCases(CaseTable& table) {
  for (const int bits : {8, 4}) {
    for (const int64_t width : {2, 22, 64, 166, 1060}) {
      AddQuantizedBag(table, {.bits = bits}, width, 6);
      if (width > 1000) continue;
      AddQuantizedBag(table, {.reduction = Reduction::kMax, .bits = bits}, width, 6);
    }
    for (const int64_t width : {6, 102}) {
      AddQuantizedBag(table, {.bits = bits}, width, 47, /*pads=*/false);
    }
    AddQuantizedBag(table, {.reduction = Reduction::kMin, .bits = bits}, 40, 6);
    AddQuantizedBag(table, {.has_weights = true, .bits = bits}, 40, 6);
    AddQuantizedBag(table, {.reduction = Reduction::kMean, .bits = bits}, 8, 700);
    for (const int64_t width : {0, 2, 38, 2100}) {
      for (const Values values : {Values::kModerate, Values::kSpecial}) {
        table.Add(absl::StrCat("quantize_rows/bits=", bits, ",width=", width,
                               values == Values::kSpecial ? ",special" : ""),
                  [=](CaseBuilder& b) {
                    const int64_t rows = width == 2 ? 40 : 5;
                    b.Apply(QuantizeRows{bits}, {b.Input(DType::kFloat32, {rows, width}, values)},
                            DType::kUInt8, {rows, CodeBytes(bits, width) + TrailerBytes(bits)});
                  });
      }
    }
  }
  AddQuantizedBag(table, {.bits = 8}, 13, 6);
}

void AddSoftmaxCases(CaseTable& table) {
  const auto add = [&](const char* name, const Numbers& lengths, Values values, int64_t masked) {
    table.Add(absl::StrCat("segment_softmax/", name), [=](CaseBuilder& b) {
      const Numbers offsets = OffsetsOf(lengths);
      const View x = b.Input(DType::kFloat32, {offsets.back()}, values);
      for (int64_t i = 0; i < masked; ++i) Set(b, x, i, -INFINITY);
      b.Apply(SegmentSoftmax{}, {x, b.Index(IndexType(masked), offsets)}, x.dtype, x.shape);
    });
  };
  Numbers rising(70);
  std::iota(rising.begin(), rising.end(), 0);
  add("short", rising, Values::kModerate, 0);
  add("special", rising, Values::kSprinkled, 5);
  add("empty_ends", {0, 0, 1, 0, 0, 0, 9, 0, 0}, Values::kModerate, 0);
  add("long", {2, 2048, 0, 2049, 7, 5000, 1}, Values::kModerate, 0);
  add("huge,masked", {70000, 3}, Values::kModerate, 17001);
}

void AddMove(CaseTable& table, SegmentMove move, DType dtype, int64_t width, int64_t segments) {
  constexpr int64_t kLongest = 5;
  const MoveSegments op{.move = move, .length = kLongest};
  table.Add(absl::StrCat("move_segments/", dtype, "/", op.Describe(), ",width=", width),
            [=](CaseBuilder& b) {
              Numbers lengths = b.Ids(segments, kLongest + 1);
              std::fill_n(lengths.begin() + segments / 2, segments / 4, 0);
              lengths[1] = kLongest;
              const Numbers offsets = OffsetsOf(lengths);
              const int64_t padded = segments * kLongest;
              int64_t rows = move == SegmentMove::kUnpad ? padded : offsets.back();
              if (move == SegmentMove::kExpand) rows = segments;
              Views inputs = {b.Input(dtype, {rows, width}), b.Index(IndexType(width), offsets)};
              if (move == SegmentMove::kPad) inputs.push_back(b.Input(dtype, {}));
              b.Apply(op, inputs, dtype,
                      {move == SegmentMove::kPad ? padded : offsets.back(), width});
            });
}

void AddMoveCases(CaseTable& table) {
  for (const SegmentMove move :
       {SegmentMove::kPad, SegmentMove::kUnpad, SegmentMove::kReverse, SegmentMove::kExpand}) {
    AddMove(table, move, DType::kBool, 1, 1000);
    AddMove(table, move, DType::kFloat16, 3, 30);
    AddMove(table, move, DType::kFloat32, 1, 30);
    AddMove(table, move, DType::kFloat32, 32, 100);
    AddMove(table, move, DType::kInt64, 5, 30);
    AddMove(table, move, DType::kInt64, 1026, 4);
  }
}

struct Search {
  int64_t rows, width, queries, k, excluded;
};

// Small whole numbers make every sum exact, and many ties. For the cosine each row is a shuffle of
// one list, so that all have one norm.
void AddNearest(CaseTable& table, Metric metric, DType dtype, Search s) {
  const Nearest op{.metric = metric};
  table.Add(absl::StrCat("nearest/", dtype, "/", op.Describe(), ",rows=", s.rows,
                         ",width=", s.width, ",queries=", s.queries, ",k=", s.k),
            [=](CaseBuilder& b) {
              const DType real = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
              const View w = b.Input(dtype, {s.rows, s.width});
              const View queries = b.Input(real, {s.queries, s.width});
              for (const View& x : {w, queries}) {
                Numbers row(s.width);
                for (int64_t i = 0; i < x.size(); ++i) {
                  if (i % s.width == 0 && (i == 0 || metric != Metric::kCosine))
                    row = b.Ids(s.width, 9);
                  std::swap(row[i % s.width], row[i % s.width + b.Below(s.width - i % s.width)]);
                  Set(b, x, i, static_cast<double>(row[i % s.width] - 4));
                }
              }
              for (int64_t i = 0; i < s.width; ++i) Set(b, w, s.width + i, 0);
              if (s.width != 0) Set(b, w, 3 * s.width, NAN);
              Numbers ids = b.Ids(s.queries * s.excluded, std::min<int64_t>(s.rows, 30));
              for (int64_t q = 0; q < s.queries; ++q) {
                std::sort(ids.begin() + q * s.excluded, ids.begin() + (q + 1) * s.excluded);
              }
              View exclude = b.Index(DType::kInt64, ids);
              exclude.shape = {s.queries, s.excluded};
              exclude.strides = DenseStrides(exclude.shape);
              b.AddStep(
                  op, {w, queries, exclude},
                  {b.NewView(real, {s.queries, s.k}), b.NewView(DType::kInt64, {s.queries, s.k})});
            });
}

void AddNearestCases(CaseTable& table) {
  for (const Metric metric : {Metric::kDot, Metric::kCosine, Metric::kL2}) {
    AddNearest(table, metric, DType::kFloat32, {101, 19, 1, 7, 0});
    AddNearest(table, metric, DType::kFloat32, {55, 8, 35, 55, 6});
    AddNearest(table, metric, DType::kFloat64, {50, 11, 9, 4, 3});
    AddNearest(table, metric, DType::kFloat16, {60, 21, 7, 3, 0});
    AddNearest(table, metric, DType::kFloat32, {5, 0, 7, 3, 2});
    AddNearest(table, metric, metric == Metric::kDot ? DType::kFloat16 : DType::kFloat32,
               {950, metric == Metric::kL2 ? 33 : 36, 35, 3, 2});
  }
  AddNearest(table, Metric::kCosine, DType::kFloat16, {140, 72, 5, 3, 0});
  AddNearest(table, Metric::kDot, DType::kFloat32, {4300, 4, 2, 9, 4});
  AddNearest(table, Metric::kCosine, DType::kBFloat16, {6, 2060, 2, 6, 0});
  AddNearest(table, Metric::kL2, DType::kFloat32, {2100, 5, 2, 9, 4});
  AddNearest(table, Metric::kDot, DType::kFloat32, {2100, 3, 6, 1500, 4});
}

}  // namespace

void AddRowCases(CaseTable& table) {
  AddSegmentReduceCases(table);
  AddCountedPaddingCases(table);
  AddQuantizedCases(table);
  AddSoftmaxCases(table);
  AddMoveCases(table);
  AddNearestCases(table);
}

}  // namespace tensord::testing
