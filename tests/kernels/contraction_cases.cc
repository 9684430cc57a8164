#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/attention.h"
#include "kernels/graph/primitives/channels_last.h"
#include "kernels/graph/primitives/convolution_nhwc.h"
#include "kernels/graph/primitives/normalize_sum.h"
#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

// How a case is filled and run.
enum class Size : uint8_t {
  kSmall,
  kSprinkled,  // Small, with infinities and NaNs in x.
  // These two are cut by the number of threads, so they hold small whole numbers, whose sums have
  // the same bits in any order.
  kMedium,
  kLarge,
};

View Operand(CaseBuilder& c, DType dtype, const Shape& shape, Size size, bool is_x = false) {
  const bool sprinkled = is_x && size == Size::kSprinkled;
  View view = c.Input(dtype, shape, sprinkled ? Values::kSprinkled : Values::kModerate);
  for (int64_t i = 0; size >= Size::kMedium && i < view.size(); ++i) {
    StoreReal(dtype, static_cast<double>(c.Below(7) - 3), c.data(view) + i * SizeOf(dtype));
  }
  return view;
}

View Transposed(View x) {
  std::swap(x.shape[x.rank() - 2], x.shape.back());
  std::swap(x.strides[x.rank() - 2], x.strides.back());
  return x;
}

// Gives the axes of size 1 the sizes of `shape`.
View Spread(View x, const Shape& shape) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] != shape[axis]) x.strides[axis] = 0;
  }
  x.shape = shape;
  return x;
}

void Add(CaseTable& table, const std::string& name, Size size, const CaseTable::Build& build) {
  const std::string full = size == Size::kSprinkled ? name + ",sprinkled" : name;
  size == Size::kLarge ? table.AddLarge(full, build) : table.Add(full, build);
}

struct ProductCase {
  Shape x;
  Shape y;
  std::string_view layout = "nn";  // For x and for y: "t" if it is stored transposed.
  Shape addend;
  MatrixProduct op;
  Size size = Size::kSmall;
};

// With `columns`, only so many of y and the addend count, and their rows lie far apart.
void AddProduct(CaseTable& table, DType dtype, const ProductCase& p, int64_t columns = 0) {
  const std::string name =
      absl::StrCat("matmul/", dtype, "/", FormatDims(p.x), FormatDims(p.y), ",", p.layout,
                   ",addend=", FormatDims(p.addend), EpilogueName(p.op.epilogue));
  Add(table, name, p.size, [=](CaseBuilder& c) {
    const size_t row = p.x.size() - 2;
    Shape shape = p.x;
    for (size_t axis = 0; axis < row; ++axis) shape[axis] = std::max(p.x[axis], p.y[axis]);
    Views inputs;
    for (Shape stored : {p.x, p.y}) {
      const bool transposed = p.layout[inputs.size()] == 't';
      std::copy(stored.begin() + row, stored.end(), shape.begin() + row);
      if (transposed) std::swap(stored[row], stored.back());
      const View view = Operand(c, dtype, stored, p.size, inputs.empty());
      inputs.push_back(Spread(transposed ? Transposed(view) : view, shape));
    }
    shape[row] = p.x[row];
    if (!p.addend.empty()) inputs.push_back(Spread(Operand(c, dtype, p.addend, p.size), shape));
    if (columns != 0) {
      shape.back() = columns;
      for (size_t i = 1; i < inputs.size(); ++i) inputs[i].shape.back() = columns;
    }
    c.Apply(p.op, inputs, dtype, shape);
  });
}

void AddProductCases(CaseTable& table) {
  for (const DType dtype : kAllDTypes) {
    if (!kProductTypes.contains(dtype)) continue;
    AddProduct(table, dtype, {{2, 1, 7, 5}, {1, 2, 5, 35}, "nt", {1, 2, 1, 35}});
    AddProduct(table, dtype, {{13, 19}, {19, 170}, "tn", {13, 1}});
  }
  const DType f32 = DType::kFloat32;
  for (const int64_t m : {1, 2, 3, 4, 5, 8}) {
    AddProduct(table, f32, {{m, 21}, {21, m <= 2 ? 171 : 43}});
    AddProduct(table, f32, {{m, 131}, {131, 7}, "nt"});
  }
  AddProduct(table, f32, {{14, 9}, {9, 181}});
  AddProduct(table, f32, {{20, 11}, {11, 1024}, "nn", {}, {}, Size::kLarge});
  AddProduct(table, f32, {{1, 13}, {13, 77}, "nn", {1, 77}, {}, Size::kSprinkled});
  // In bands, with every height of strip. Their last rows and columns are filled up.
  for (const int64_t m : {2, 3, 9, 12}) {
    AddProduct(table, f32,
               {{m, 105}, {105, 2600}, m == 9 ? "tn" : "nn", {1, 2600}, {}, Size::kMedium}, 75);
  }
  AddProduct(table, f32, {{47, 257}, {257, 1024}, "nn", {}, {1, Epilogue::kRelu}, Size::kLarge});
  AddProduct(table, f32, {{37, 19}, {19, 1}, "nt", {37, 1}});
  AddProduct(table, f32, {{37, 19}, {19, 1}, "tn"});
  AddProduct(table, f32, {{66, 261}, {261, 18}, "tt", {66, 18}, {.alpha = -0.5}});
  for (const Epilogue last : {Epilogue::kRelu, Epilogue::kGelu, Epilogue::kGeluTanh,
                              Epilogue::kSigmoid, Epilogue::kTanh}) {
    AddProduct(table, f32, {{9, 3}, {3, 21}, "nn", {1, 21}, {0.25, last}, Size::kSprinkled});
    AddProduct(table, DType::kFloat64, {{2, 3}, {3, 5}, "nn", {}, {0.25, last}});
  }
  AddProduct(table, f32, {{97, 96}, {96, 98}, "nt", {1, 98}, {1, Epilogue::kRelu}, Size::kMedium});
  AddProduct(table, f32, {{2, 4200}, {4200, 300}, "nt", {}, {}, Size::kLarge});
  AddProduct(table, f32, {{530, 40}, {40, 270}, "nn", {530, 270}, {}, Size::kLarge});
  AddProduct(table, DType::kFloat16, {{20, 300}, {300, 270}, "nt", {1, 270}, {}, Size::kLarge});
}

void AddGroupedCases(CaseTable& table) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16}) {
    table.Add(absl::StrCat("grouped_matmul/", dtype), [=](CaseBuilder& c) {
      const int64_t m = dtype == DType::kFloat32 ? 55 : 2;
      const int64_t n = dtype == DType::kFloat32 ? 9 : 260;
      const View x = c.Input(dtype, {m, 6}, Values::kModerate);
      const View w = dtype == DType::kFloat64
                         ? Transposed(c.Input(dtype, {4, n, 6}, Values::kModerate))
                         : c.Input(dtype, {4, 6, n}, Values::kModerate);
      View ids = c.Index(DType::kInt64, c.Ids(2 * m, 4));
      ids.shape = {m, 2};
      ids.strides = {2, 1};
      c.Apply(GroupedProduct{}, {x, w, ids}, dtype, {m, 2, n});
    });
  }
  for (const int64_t n : {1, 2, 6}) {
    table.Add(absl::StrCat("determinant/float64/n=", n), [=](CaseBuilder& c) {
      const View x = c.Input(DType::kFloat64, {3, n, n}, Values::kModerate);
      StoreReal(DType::kFloat64, 0, c.data(x));
      c.Apply(Determinant{}, {x}, DType::kFloat64, {3});
    });
  }
}

struct ConvolutionCase {
  Shape x;
  Shape w;
  Shape out;
  Convolution op;
  Size size = Size::kSmall;
};

void AddConvolution(CaseTable& table, DType dtype, const ConvolutionCase& p) {
  const std::string name = absl::StrCat("convolution/", dtype, "/", FormatDims(p.x),
                                        FormatDims(p.w), FormatDims(p.out), p.op.Describe());
  Add(table, name, p.size, [=](CaseBuilder& c) {
    Views inputs = {Operand(c, dtype, p.x, p.size, true), Operand(c, dtype, p.w, p.size)};
    if (p.out.size() != 3) inputs.push_back(Operand(c, dtype, {p.out[1]}, p.size));
    c.Apply(p.op, inputs, dtype, p.out);
  });
}

void AddConvolutionCases(CaseTable& table) {
  for (const DType dtype : kAllDTypes) {
    if (!kConvolutionTypes.contains(dtype)) continue;
    AddConvolution(table, dtype,
                   {{2, 4, 5, 6}, {6, 2, 3, 2}, {2, 6, 3, 7}, {{2, 1}, {1, 2}, {1, 2}, 2}});
    AddConvolution(table, dtype,
                   {{2, 4, 3, 2}, {4, 3, 3, 2}, {2, 6, 6, 7}, {{2, 3}, {1, 2}, {1, -1}, 2, true}});
  }
  const Convolution same = {{1, 1}, {1, 1}, {1, 1}, 1, false, Epilogue::kRelu};
  const std::vector<ConvolutionCase> cases = {
      {{1, 3, 12, 13}, {5, 3, 3, 3}, {1, 5, 12, 13}, same, Size::kSprinkled},
      {{2, 3, 4, 5}, {8, 3, 3, 3}, {2, 8, 4, 5}, same, Size::kSprinkled},
      {{1, 30, 4, 5}, {7, 30, 3, 3}, {1, 7, 4, 5}, same},
      {{1, 2, 70}, {5, 2, 4}, {1, 5, 36}, {{2}, {1}, {3}}},
      {{1, 2, 300}, {1, 2, 290}, {1, 1, 12}, {{1}, {1}, {1}}},
      {{1, 2, 4, 3, 5}, {3, 2, 2, 3, 2}, {1, 3, 2, 5, 4}, {{2, 1, 1}, {1, 1, 2}, {0, 2, 1}}},
      {{2, 9, 4, 5}, {7, 9, 1, 1}, {2, 7, 4, 5}, {{1, 1}, {1, 1}, {0, 0}}},
      {{1, 3, 4, 5}, {7, 3, 1, 1}, {1, 7, 4, 5}, {{2, 1}, {1, 1}, {1, 0}}},
      // Depthwise.
      {{1, 2, 9, 19}, {2, 1, 3, 3}, {1, 2, 9, 19}, {{1, 1}, {1, 1}, {1, 1}, 2}, Size::kSprinkled},
      {{2, 2, 7, 41}, {4, 1, 3, 5}, {2, 4, 3, 21}, {{2, 2}, {2, 1}, {1, 2}, 2}},
      {{1, 2, 9}, {2, 1, 2}, {1, 2, 5}, {{3}, {2}, {4}, 2, false, Epilogue::kSigmoid}},
      {{1, 1, 40, 1100}, {1, 1, 3, 3}, {1, 1, 40, 1100}, same, Size::kLarge},
      // Winograd's, and its way out.
      {{1, 24, 12, 15}, {25, 24, 3, 3}, {1, 25, 13, 13}, {{1, 1}, {1, 1}, {2, 0}}},
      {{1, 24, 12, 14}, {24, 24, 3, 3}, {1, 24, 12, 14}, same, Size::kSprinkled},
      // In tiny pieces, these are enough for oneDNN.
      {{1, 4, 17, 16}, {19, 4, 3, 3}, {1, 19, 17, 16}, same, Size::kMedium},
      {{2, 3, 25, 22}, {16, 3, 3, 2}, {2, 16, 13, 11}, {{2, 2}, {1, 2}, {2, 1}}, Size::kMedium},
      {{1, 24, 19, 38}, {52, 24, 3, 3}, {1, 52, 19, 38}, same, Size::kLarge},
      {{1, 24, 7, 7}, {200, 24, 3, 3}, {1, 200, 7, 7}, same, Size::kLarge},
      {{1, 2, 140}, {2, 1, 3}, {1, 1, 280}, {{2}, {1}, {1}, 1, true, Epilogue::kTanh}},
      {{1, 2, 3}, {2, 1, 270}, {1, 1, 272}, {{1}, {1}, {0}, 1, true}},
  };
  for (const ConvolutionCase& p : cases) AddConvolution(table, DType::kFloat32, p);
}

void AddChannelsLastCases(CaseTable& table) {
  const Convolution same = {{1, 1}, {1, 1}, {1, 1}, 1, false, Epilogue::kRelu};
  const std::vector<ConvolutionCase> cases = {
      {{2, 5, 6, 8}, {16, 3, 3, 8}, {2, 5, 6, 16}, same, Size::kSprinkled},
      {{2, 5, 6, 4}, {6, 3, 2, 2}, {2, 3, 8, 6}, {{2, 1}, {1, 2}, {1, 2}, 2}},
      {{1, 7, 8, 3},
       {5, 3, 3, 3},
       {1, 3, 4, 5},
       {{2, 2}, {1, 1}, {0, 0}, 1, false, Epilogue::kTanh}},
      {{2, 3, 5, 16},
       {24, 1, 1, 16},
       {2, 3, 5, 24},
       {{1, 1}, {1, 1}, {0, 0}, 1, false, Epilogue::kRelu},
       Size::kSprinkled},
      {{1, 4, 5, 8}, {8, 1, 1, 8}, {1, 2, 3, 8}, {{2, 2}, {1, 1}, {0, 0}}},
      {{1, 4, 5, 8},
       {8, 3, 3, 1},
       {1, 4, 5, 8},
       {{1, 1}, {1, 1}, {1, 1}, 8, false, Epilogue::kGelu}}};
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    bool adds = dtype == DType::kFloat16;
    for (const ConvolutionCase& p : cases) {
      adds = !adds;
      const std::string name = absl::StrCat("convolution_nhwc/", dtype, "/", FormatDims(p.x),
                                            FormatDims(p.w), adds ? ",add" : "");
      Add(table, name, p.size, [=](CaseBuilder& c) {
        Views inputs = {Operand(c, dtype, p.x, p.size, true), Operand(c, dtype, p.w, p.size),
                        Operand(c, dtype, {p.w[0]}, p.size)};
        if (adds) inputs.push_back(Operand(c, dtype, p.out, p.size));
        c.Apply(ConvolutionNhwc{p.op}, inputs, dtype, p.out);
      });
    }
  }
  for (const Pooling pooling :
       {Pooling::kMax, Pooling::kSum, Pooling::kMean, Pooling::kMeanWithPads}) {
    table.Add(absl::StrCat("pool_channels/float32/", static_cast<int>(pooling)),
              [=](CaseBuilder& c) {
                const int64_t channels = pooling == Pooling::kSum ? 7 : 12;
                // The first row of windows lies wholly in the padding.
                const PoolWindows op = {pooling, 2, {7, 5, 3, 2, 1, 3}, {6, 6, 2, 1, 2, 1}};
                c.Apply(PoolChannels{op},
                        {c.Input(DType::kFloat32, {2, 7, 6, channels}, Values::kSprinkled)},
                        DType::kFloat32, {2, 5, 6, channels});
              });
  }
}

void AddNormalizeSumCases(CaseTable& table) {
  const auto add = [&](DType dtype, const Shape& shape, NormalizeSum op, double offset) {
    table.Add(absl::StrCat("normalize_sum/", dtype, "/", FormatDims(shape)), [=](CaseBuilder& c) {
      const DType f32 = DType::kFloat32;
      Views inputs = {c.Input(dtype, shape, Values::kModerate),
                      c.Input(f32, shape, Values::kModerate),
                      c.Input(f32, {shape[1]}, Values::kModerate)};
      for (int64_t j = 0; offset != 0 && j < shape[1]; ++j) {
        StoreReal(f32, offset, c.data(inputs[1]) + j * sizeof(float));
      }
      if (op.rows.norm == Norm::kStandard) {
        inputs.push_back(c.Input(f32, {shape[1]}, Values::kModerate));
      }
      Views outputs = {c.NewView(dtype, shape)};
      if (op.gives_wide) outputs.push_back(c.NewView(f32, shape));
      if (op.gives_sum) outputs.push_back(c.NewView(f32, shape));
      c.AddStep(op, inputs, outputs);
    });
  };
  add(DType::kFloat16, {3, 384}, {{Norm::kStandard, 1e-5}, true, false}, 1000);
  add(DType::kBFloat16, {2, 4}, {{Norm::kStandard, 0.5}, true, true}, 0);
  add(DType::kBFloat16, {2, 268}, {{Norm::kRootMeanSquare, 1e-5}, false, true}, 0);
  add(DType::kFloat16, {1, NormalizeSum::kLongest}, {{Norm::kStandard, 1e-5}}, 0);
}

struct AttentionCase {
  std::string_view name;
  DType dtype;
  Shape q;
  Shape v;
  Attention op;
  Shape mask;
  std::optional<DType> mask_dtype;  // If it is not q's.
};

View Mask(CaseBuilder& c, const AttentionCase& p) {
  const View mask = c.Input(p.mask_dtype.value_or(p.dtype), p.mask, Values::kModerate);
  const double hiding = mask.dtype == DType::kBool ? 0 : -INFINITY;
  // The first row is all hidden.
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (i >= p.mask[3] && c.Below(4) != 0) continue;
    StoreReal(mask.dtype, hiding, c.data(mask) + i * SizeOf(mask.dtype));
  }
  return Spread(mask, {p.q[0], p.q[1], p.q[2], p.v[2]});
}

void AddAttentionCases(CaseTable& table) {
  const DType f32 = DType::kFloat32;
  std::vector<AttentionCase> cases = {
      {"plain", f32, {1, 1, 7, 19}, {1, 1, 290, 5}, {.scale = 0.25}},
      {"one_query", f32, {1, 4, 1, 16}, {1, 2, 33, 131}, {.scale = 0.25, .softcap = 3}},
      {"causal",
       f32,
       {1, 1, 70, 4},
       {1, 1, 73, 3},
       {.offset = 3, .right = 0, .heads_inside = true}},
      {"window", f32, {1, 2, 9, 4}, {1, 1, 6, 3}, {.left = 1, .right = 2, .heads_inside = true}},
      {"lengths", f32, {3, 1, 4, 4}, {3, 1, 9, 3}, {.right = 0, .has_lengths = true}, {1, 1, 4, 9}},
      {"bool_mask", f32, {2, 2, 3, 4}, {2, 1, 37, 3}, {}, {2, 1, 1, 37}, DType::kBool},
      {"dots", f32, {1, 3, 1, 70}, {1, 1, 263, 107}, {.scale = 0.125}, {1, 3, 1, 263}},
      {"filter", f32, {2, 1, 9, 5}, {2, 1, 21, 35}, {.has_filter = true}, {2, 1, 9, 21}},
      {"adding", f32, {1, 1, 5, 4}, {1, 1, 18, 3}, {.masking = Masking::kAdding}, {1, 1, 5, 18}},
      {"guarded", f32, {1, 1, 2, 4}, {1, 1, 18, 3}, {.masking = Masking::kGuarded}, {1, 1, 2, 18}},
      {"mask_of_rows", f32, {1, 1, 9, 4}, {1, 1, 5, 3}, {}, {1, 1, 9, 1}},
      {"mask", DType::kFloat16, {1, 2, 3, 17}, {1, 1, 21, 18}, {.scale = 0.25}, {1, 2, 3, 21}},
      {"bool_mask", DType::kBFloat16, {1, 1, 5, 4}, {1, 1, 3, 3}, {}, {1, 1, 5, 1}, DType::kBool},
  };
  // Aligned, these have the whole words that a GPU's faster kernels want.
  const DType f16 = DType::kFloat16;
  const DType bf16 = DType::kBFloat16;
  const Attention plain = {.scale = 0.125};
  const Attention causal = {.scale = 0.125, .offset = 5, .right = 0, .heads_inside = true};
  const Attention window = {.scale = 0.25, .offset = 70, .left = 66, .right = 3};
  const Attention lengths = {.scale = 0.25, .right = 0, .has_lengths = true};
  const Attention filter = {.scale = 0.125, .has_filter = true, .masking = Masking::kAdding};
  const Attention guarded = {.scale = 0.125, .masking = Masking::kGuarded};
  cases.insert(
      cases.end(),
      {{"tiles", f32, {1, 2, 65, 20}, {1, 1, 131, 28}, causal},
       {"tiles_window", f32, {1, 1, 130, 4}, {1, 1, 140, 40}, window},
       {"tiles_wide", f32, {1, 1, 257, 4}, {1, 1, 20, 132}, guarded, {1, 1, 257, 20}},
       {"tiles_filter", f32, {1, 1, 257, 8}, {1, 1, 9, 4}, filter, {1, 1, 257, 9}},
       {"tiles_lengths", f32, {3, 2, 43, 4}, {3, 1, 9, 4}, lengths},
       {"tiles_of_quads", bf16, {1, 1, 5, 12}, {1, 1, 8, 20}, plain, {1, 1, 5, 8}},
       {"tiles", f16, {1, 2, 65, 24}, {1, 1, 131, 32}, causal},
       {"tiles_window", bf16, {1, 1, 130, 40}, {1, 1, 140, 56}, window},
       {"tiles_wide", f16, {1, 1, 258, 104}, {1, 1, 12, 128}, guarded, {1, 1, 258, 12}, f32},
       {"tiles_filter", f16, {1, 1, 257, 64}, {1, 1, 9, 8}, filter, {1, 1, 257, 9}},
       {"tiles_bool", bf16, {1, 4, 65, 8}, {1, 2, 8, 72}, plain, {1, 4, 1, 8}, DType::kBool},
       {"tiles_added_bools",
        f16,
        {1, 1, 257, 8},
        {1, 1, 8, 8},
        {.masking = Masking::kAdding},
        {1, 1, 257, 8},
        DType::kBool},
       {"tiles_lengths", bf16, {3, 2, 43, 8}, {3, 1, 9, 8}, lengths, {3, 1, 1, 9}},
       {"rows", f32, {2, 2, 1, 24}, {2, 1, 150, 12}, guarded, {2, 1, 1, 150}},
       {"rows_lengths", bf16, {3, 1, 2, 8}, {3, 1, 9, 8}, lengths, {1, 1, 2, 9}, f32},
       {"rows_filter", f32, {1, 1, 3, 4}, {1, 1, 7, 128}, filter, {1, 1, 3, 7}},
       {"rows_capped", f16, {1, 2, 2, 256}, {1, 1, 40, 136}, {.scale = 0.0625, .softcap = 3}},
       {"rows_in_pieces", f16, {1, 2, 1, 16}, {1, 1, 790, 24}, plain},
       {"rows_in_pieces", f32, {1, 1, 2, 8}, {1, 1, 600, 4}, {.offset = 400, .left = 90}}});
  for (const AttentionCase& p : cases) {
    table.Add(absl::StrCat("attention/", p.dtype, "/", p.name), [=](CaseBuilder& c) {
      Views inputs;
      for (Shape shape : {p.q, Shape{p.v[0], p.v[1], p.v[2], p.q[3]}, p.v}) {
        if (p.op.heads_inside) std::swap(shape[1], shape[2]);
        View& view = inputs.emplace_back(c.Input(p.dtype, shape, Values::kModerate));
        if (!p.op.heads_inside) continue;
        std::swap(view.shape[1], view.shape[2]);
        std::swap(view.strides[1], view.strides[2]);
      }
      Attention op = p.op;
      op.has_mask = !p.mask.empty();
      if (op.has_mask) inputs.push_back(Mask(c, p));
      if (op.has_filter) {
        const View filter = c.Input(DType::kBool, {1, 1, p.q[2], p.v[2]}, Values::kModerate);
        inputs.push_back(Spread(filter, inputs.back().shape));
      }
      if (op.has_lengths) inputs.push_back(c.Index(DType::kInt64, {0, 2, 12}));
      Shape shape = {p.q[0], p.q[1], p.q[2], p.v[3]};
      if (op.heads_inside) std::swap(shape[1], shape[2]);
      c.Apply(op, inputs, p.dtype, shape);
    });
  }
}

}  // namespace

void AddContractionCases(CaseTable& table) {
  AddProductCases(table);
  AddGroupedCases(table);
  AddConvolutionCases(table);
  AddChannelsLastCases(table);
  AddNormalizeSumCases(table);
  AddAttentionCases(table);
}

}  // namespace tensord::testing
