#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/reduction.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kDouble = DType::kFloat64;
constexpr DType kLong = DType::kInt64;

using Draw = double (*)(CaseBuilder& c);

// Many ties, among them both zeros, and now and then a NaN or an infinity.
double Ties(CaseBuilder& c) {
  constexpr double kRare[] = {NAN, -NAN, INFINITY, -INFINITY};
  if (c.Below(300) == 0) return kRare[c.Below(4)];
  return static_cast<double>(c.Below(9) - 4) * (c.Below(2) == 0 ? 1.0 : -1.0);
}
double NearOne(CaseBuilder& c) { return static_cast<double>(c.Below(2001) - 1000) * 1e-5 - 1; }
double Masked(CaseBuilder& c) {
  return c.Below(3) == 0 ? -INFINITY : -static_cast<double>(c.Below(120));
}
double MostlyMasked(CaseBuilder& c) {
  return c.Below(2000) != 0 ? -INFINITY : -static_cast<double>(c.Below(3));
}
double FarFromZero(CaseBuilder& c) { return 1e6 + static_cast<double>(c.Below(64)) / 8; }
double Huge(CaseBuilder& c) { return static_cast<double>(c.Below(64) - 32) * 1e36; }
double Tiny(CaseBuilder& c) { return static_cast<double>(c.Below(64) - 32) * 1e-44; }

View Drawn(CaseBuilder& c, DType dtype, const Shape& shape, Draw draw) {
  const View x = c.Input(dtype, shape, Values::kModerate);
  for (int64_t i = 0; draw != nullptr && i < x.size(); ++i) {
    StoreReal(dtype, draw(c), c.data(x) + i * SizeOf(dtype));
  }
  return x;
}

// Counts as large by its size.
void Add(CaseTable& table, std::string_view primitive, DType dtype, const Shape& shape,
         std::string_view detail, const CaseTable::Build& build) {
  const std::string name = absl::StrCat(primitive, "/", dtype, "/", FormatDims(shape), ",", detail);
  if (NumElements(shape) > 40000) return table.AddLarge(name, build);
  table.Add(name, build);
}

// Rows shorter than a vector, of several vectors and a part, and of a whole block; columns that are
// narrow, folded side by side, wide, and cut into chunks; then more that are whole packs of four.
std::vector<Shape> LineShapes() {
  return {{5, 3, 1},  {3, 77, 1},   {2, 1100, 1}, {3, 5, 2},    {1, 70, 3},
          {2, 9, 37}, {1, 530, 33}, {2, 9, 36},   {1, 530, 40}, {1, 17000, 1}};
}
// Cut into chunks on every device, across the columns too, and with chunks of chunks.
std::vector<Shape> LongShapes() { return {{1, 170001, 1}, {2, 23000, 3}, {1, 135, 2060}}; }

void AddReduce(CaseTable& table, DType dtype, const Shape& shape, ReduceAxis op) {
  Add(table, "reduce", dtype, shape, op.Describe(), [=](CaseBuilder& c) {
    const bool compares = op.op == FoldOp::kMax || op.op == FoldOp::kMin;
    Values values = compares ? Values::kSprinkled : Values::kModerate;
    if (op.op == FoldOp::kMean) values = Values::kPositive;
    const View x = op.op == FoldOp::kProduct && dtype != kLong ? Drawn(c, dtype, shape, NearOne)
                                                               : c.Input(dtype, shape, values);
    c.Apply(op, {x}, dtype, {shape[0], shape[2]});
  });
}

void AddReduceCases(CaseTable& table) {
  for (const Shape& shape : LineShapes()) {
    for (const FoldOp op : {FoldOp::kSum, FoldOp::kMax}) AddReduce(table, kFloat, shape, {op});
  }
  for (const Shape& shape : {Shape{3, 77, 1}, Shape{2, 38, 5}}) {
    for (const DType dtype : {kFloat, kDouble, kLong}) {
      for (const FoldOp op : {FoldOp::kProduct, FoldOp::kMin}) AddReduce(table, dtype, shape, {op});
      AddReduce(table, dtype, shape, {dtype == kLong ? FoldOp::kSum : FoldOp::kMean});
    }
    AddReduce(table, kLong, shape, {FoldOp::kMax});
    AddReduce(table, kFloat, shape, {FoldOp::kSum, Summand::kAbs});
    AddReduce(table, kDouble, shape, {FoldOp::kSum, Summand::kSquare});
  }
  // Rows that the CPU folds four at a time, and one left over.
  for (const FoldOp op : {FoldOp::kSum, FoldOp::kMin}) AddReduce(table, kFloat, {9, 141, 1}, {op});
  AddReduce(table, kFloat, {5400, 49, 1}, {FoldOp::kMean});
  for (const Shape& shape : LongShapes()) {
    AddReduce(table, kFloat, shape, {FoldOp::kMean, Summand::kSquare});
  }
}

void AddArg(CaseTable& table, DType dtype, const Shape& shape, ArgReduceAxis op, Draw draw) {
  Add(table, "arg_reduce", dtype, shape,
      absl::StrCat(op.largest ? "max" : "min", op.last ? ",last" : "", draw ? ",ties" : ""),
      [=](CaseBuilder& c) {
        c.Apply(op, {Drawn(c, dtype, shape, draw)}, kLong, {shape[0], shape[2]});
      });
}

void AddArgCases(CaseTable& table) {
  for (const Shape& shape : LineShapes()) {
    AddArg(table, kFloat, shape, {}, nullptr);
    AddArg(table, kFloat, shape, {.largest = false, .last = shape[0] % 2 == 1}, Ties);
  }
  for (const bool largest : {false, true}) {
    for (const bool last : {false, true}) {
      AddArg(table, kFloat, {40, 141, 1}, {.largest = largest, .last = last}, Ties);
    }
  }
  for (const Shape& shape : {Shape{3, 600, 1}, Shape{2, 9, 7}}) {
    AddArg(table, kDouble, shape, {.last = true}, Ties);
    AddArg(table, kLong, shape, {.largest = false}, Ties);
  }
  for (const Shape& shape : LongShapes()) {
    AddArg(table, kFloat, shape, {.last = shape[2] == 3}, shape[2] == 3 ? Ties : nullptr);
  }
}

void AddScan(CaseTable& table, DType dtype, const Shape& shape, ScanAxis op) {
  constexpr const char* kOps[] = {"sum", "product", "max", "min", "log_sum_exp"};
  Add(table, "scan_axis", dtype, shape,
      absl::StrCat(kOps[static_cast<int>(op.op)], op.exclusive ? ",exclusive" : "",
                   op.reverse ? ",reverse" : ""),
      [=](CaseBuilder& c) {
        const View x =
            op.op == JoinOp::kProduct && dtype != kLong
                ? Drawn(c, dtype, shape, NearOne)
                : c.Input(dtype, shape,
                          op.op == JoinOp::kSum ? Values::kModerate : Values::kSprinkled);
        c.Apply(op, {x}, dtype, shape);
      });
}

void AddScanCases(CaseTable& table) {
  for (const Shape& shape : LineShapes()) AddScan(table, kFloat, shape, {});
  for (const Shape& shape : {Shape{3, 77, 1}, Shape{2, 19, 7}, Shape{2, 1, 3}}) {
    AddScan(table, kFloat, shape, {.exclusive = true, .reverse = true});
    AddScan(table, kDouble, shape, {.exclusive = true});
    AddScan(table, kLong, shape, {.reverse = true});
    AddScan(table, kFloat, shape, {.op = JoinOp::kProduct, .exclusive = true});
    AddScan(table, kFloat, shape, {.op = JoinOp::kMax, .exclusive = true});
    AddScan(table, kLong, shape, {.op = JoinOp::kMin, .exclusive = true});
    AddScan(table, kFloat, shape, {.op = JoinOp::kLogSumExp});
  }
  AddScan(table, kDouble, {1, 530, 17}, {.op = JoinOp::kLogSumExp});
  AddScan(table, kFloat, {1, 170001, 1}, {});
  AddScan(table, kFloat, {2, 44, 1}, {.op = JoinOp::kMax, .exclusive = true});
  AddScan(table, kFloat, {2050, 132, 1}, {});
  AddScan(table, kFloat, {2, 6, 33000}, {.reverse = true});
  AddScan(table, kLong, {2, 45000, 3}, {.exclusive = true, .reverse = true});
  AddScan(table, kFloat, {1, 450, 530}, {.exclusive = true});
}

void AddSoftmax(CaseTable& table, DType dtype, const Shape& shape, std::string_view values,
                Draw draw) {
  for (const bool log : {false, true}) {
    Add(table, "softmax", dtype, shape, absl::StrCat(values, log ? ",log" : ""),
        [=](CaseBuilder& c) {
          c.Apply(SoftmaxAxis{log}, {Drawn(c, dtype, shape, draw)}, dtype, shape);
        });
  }
}

void AddSoftmaxCases(CaseTable& table) {
  for (const Shape& shape : {Shape{20, 3, 1}, Shape{2, 1100, 1}, Shape{1, 130, 37}}) {
    AddSoftmax(table, kFloat, shape, "moderate", nullptr);
    AddSoftmax(table, kFloat, shape, "masked", Masked);
  }
  for (const Shape& shape : {Shape{9, 77, 1}, Shape{2, 19, 11}}) {
    AddSoftmax(table, kFloat, shape, "offset", FarFromZero);
    AddSoftmax(table, kFloat, shape, "special", Ties);
    AddSoftmax(table, kDouble, shape, "special", Ties);
  }
  AddSoftmax(table, kFloat, {1, 300, 150}, "moderate", nullptr);
  // The longest lines that a GPU holds in registers, and rows that it cuts into chunks.
  for (const Shape& shape : {Shape{1, 4100, 1}, Shape{1, 2100, 5}, Shape{1, 16401, 1}}) {
    AddSoftmax(table, kFloat, shape, "masked", Masked);
  }
  AddSoftmax(table, kFloat, {2, 16400, 1}, "whole chunks masked", MostlyMasked);
  AddSoftmax(table, kFloat, {1, 16400, 1}, "special", Ties);
  Add(table, "softmax", kFloat, {1400, 380, 1}, "moderate", [](CaseBuilder& c) {
    const Shape shape = {1400, 380, 1};
    c.Apply(SoftmaxAxis{}, {Drawn(c, kFloat, shape, nullptr)}, kFloat, shape);
  });
  Add(table, "softmax", kFloat, {5, 45, 1}, "in place", [](CaseBuilder& c) {
    const View x = c.Input(kFloat, {5, 45, 1}, Values::kModerate);
    c.ApplyInPlace(SoftmaxAxis{}, c.Copy({x}));
  });
}

struct NormalizeCase {
  std::string_view detail;
  Norm norm = Norm::kStandard;
  Shape shape;
  Shape parameters = {1, 1};
  int inputs = 1;
  Draw draw = nullptr;
  DType dtype = kFloat;
};

void AddNormalizeCases(CaseTable& table) {
  const std::vector<NormalizeCase> cases = {
      {"layer", Norm::kStandard, {20, 7}, {1, 7}, 3},
      {"layer", Norm::kStandard, {9, 64}, {1, 64}, 3},
      {"layer", Norm::kStandard, {3, 77}, {1, 77}, 2, nullptr, kDouble},
      {"layer,offset", Norm::kStandard, {3, 1100}, {1, 1100}, 3, FarFromZero},
      {"layer,special", Norm::kRootMeanSquare, {9, 77}, {1, 77}, 2, Ties},
      {"group", Norm::kStandard, {6, 48}, {3, 3}, 3},
      {"group,offset", Norm::kStandard, {6, 10}, {2, 2}, 3, FarFromZero},
      {"single", Norm::kStandard, {4, 1}, {2, 1}, 3},
      {"unit", Norm::kUnitLength, {5, 33}},
      {"unit,huge", Norm::kUnitLength, {5, 33}, {1, 1}, 1, Huge},
      {"unit,tiny", Norm::kUnitLength, {5, 33}, {1, 1}, 1, Tiny},
      {"layer", Norm::kStandard, {2, 4100}, {1, 4100}, 3},
      {"layer,offset", Norm::kStandard, {1, 16400}, {1, 16400}, 3, FarFromZero},
      {"root", Norm::kRootMeanSquare, {1, 16401}, {1, 16401}, 2},
      {"unit,huge", Norm::kUnitLength, {1, 16400}, {1, 1}, 1, Huge},
      {"group", Norm::kStandard, {4, 132000}, {2, 3}, 3},
      {"instance", Norm::kStandard, {2, 50001}, {2, 1}, 3, FarFromZero}};
  for (const NormalizeCase& test : cases) {
    Add(table, "normalize", test.dtype, test.shape, test.detail, [test](CaseBuilder& c) {
      Views inputs = {Drawn(c, test.dtype, test.shape, test.draw)};
      while (std::ssize(inputs) < test.inputs) {
        inputs.push_back(c.Input(test.dtype, test.parameters, Values::kModerate));
      }
      Views outputs = {c.NewView(test.dtype, test.shape)};
      while (test.norm == Norm::kStandard && outputs.size() < 3) {
        outputs.push_back(c.NewView(test.dtype, {test.shape[0]}));
      }
      c.AddStep(NormalizeRows{test.norm, 1e-5}, inputs, outputs);
    });
  }
}

// A k of 0 stands for a sort that gives only values.
void AddSort(CaseTable& table, DType dtype, const Shape& shape, int64_t k, bool descending,
             Draw draw = nullptr) {
  Add(table, "sort", dtype, shape,
      absl::StrCat("k=", k, descending ? ",descending" : "", draw ? ",ties" : ""),
      [=](CaseBuilder& c) {
        const View x = draw ? Drawn(c, dtype, shape, draw) : c.Input(dtype, shape);
        Views outputs = {c.NewView(dtype, {shape[0], k > 0 ? k : shape[1]})};
        if (k > 0) outputs.push_back(c.NewView(kLong, {shape[0], k}));
        c.AddStep(SortRows{descending}, {x}, outputs);
      });
}

void AddSortCases(CaseTable& table) {
  for (const DType dtype : kAllDTypes) {
    if (!kSortTypes.contains(dtype)) continue;
    AddSort(table, dtype, {3, 37}, 0, SizeOf(dtype) == 8);
    AddSort(table, dtype, {3, 200}, 5, SizeOf(dtype) == 4);
  }
  AddSort(table, kFloat, {4, 1}, 1, true);
  AddSort(table, kFloat, {70, 33}, 33, false, Ties);
  AddSort(table, kFloat, {2, 700}, 0, true, Ties);
  AddSort(table, kFloat, {2, 700}, 100, true, Ties);
  AddSort(table, kDouble, {2, 300}, 0, false, Ties);
  AddSort(table, kFloat, {3, 300}, 20, true, Ties);
  AddSort(table, kFloat, {2, 4200}, 64, false);
  AddSort(table, kFloat, {2, 8300}, 1100, true, Ties);
  // The CPU passes over blocks that hold no zero and no NaN when it gives those their bits back.
  for (const DType dtype : {kFloat, kDouble}) {
    table.Add(absl::StrCat("sort/", dtype, "/rare_zeros"), [=](CaseBuilder& c) {
      const View x = c.Input(dtype, {1, 1500}, Values::kPositive);
      const std::pair<int, double> rare[] = {{255, 0.0}, {512, -0.0}, {1100, -NAN}, {1499, -0.0}};
      for (const auto& [i, value] : rare) StoreReal(dtype, value, c.data(x) + i * SizeOf(dtype));
      c.Apply(SortRows{}, {x}, dtype, x.shape);
    });
  }
  // One warp sees only the worst values, so that no shortlist is short.
  table.Add("sort/float32/periodic", [](CaseBuilder& c) {
    const View x = c.Input(kFloat, {1, 1024}, Values::kPositive);
    for (int64_t i = 0; i < x.size(); ++i) {
      if (i % 128 < 32) StoreReal(kFloat, 0, c.data(x) + i * sizeof(float));
    }
    c.AddStep(SortRows{true}, {x}, {c.NewView(kFloat, {1, 9}), c.NewView(kLong, {1, 9})});
  });
  AddSort(table, kFloat, {1, 4500}, 4500, true);
  AddSort(table, kDouble, {1, 4100}, 9, true, Ties);
  AddSort(table, kFloat, {2, 33000}, 9000, true, Ties);
  AddSort(table, kFloat, {1, 41100}, 0, false);
  AddSort(table, kFloat, {1, 131100}, 50, true);
  AddSort(table, kDouble, {1, 131100}, 5000, true, Ties);
}

}  // namespace

void AddReductionCases(CaseTable& table) {
  AddReduceCases(table);
  AddArgCases(table);
  AddScanCases(table);
  AddSoftmaxCases(table);
  AddNormalizeCases(table);
  AddSortCases(table);
}

}  // namespace tensord::testing
