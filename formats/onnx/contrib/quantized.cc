// Operators on quantised tensors. Products stay in integers; the others go through float32.
#include "formats/onnx/contrib/expansion.h"

namespace tensord::onnx {
namespace {

using Attrs = Expansion::Attrs;
using Name = Expansion::Name;
using Names = Expansion::Names;

Name AsFloat32(Expansion& e, Name x) { return e.Add("cast", {x}, {{"to", Word("float32")}}); }

void QuantizeLinear(Expansion& e) {
  e.Give("y", e.Add("quantize_linear", {e.In("x"), e.In("y_scale"), e.In("y_zero_point")},
                    e.Pass({"axis"})));
}

void DequantizeLinear(Expansion& e) {
  e.Give("y", e.Add("dequantize_linear", {e.In("x"), e.In("x_scale"), e.In("x_zero_point")},
                    e.Pass({"axis"})));
}

void DynamicQuantizeMatMul(Expansion& e) {
  const Names a = e.AddMany("dynamic_quantize_linear", 3, {e.In("A")});
  const Name scale = e.Add("mul", {a[1], e.In("b_scale")});
  const Name y = ScaledIntegerProduct(e, {a[0], e.In("B"), a[2], e.In("b_zero_point")}, scale);
  e.Give("Y", e.Plus(y, e.In("bias")));
}

// The scales may be float16, which the sums would overflow.
void MatMulIntegerToFloat(Expansion& e) {
  const Name scale = e.Add("mul", {AsFloat32(e, e.In("a_scale")), AsFloat32(e, e.In("b_scale"))});
  const Name y = ScaledIntegerProduct(
      e, {e.In("A"), e.In("B"), e.In("a_zero_point"), e.In("b_zero_point")}, scale);
  e.Give("Y", e.Plus(e.Add("cast_like", {y, e.In("b_scale")}), e.In("bias")));
}

void QGemm(Expansion& e) {
  const auto operand = [&](std::string_view name) {
    const bool swapped = e.Integer(absl::StrCat("trans", name), 0) != 0;
    return swapped ? e.Add("transpose", {e.In(name)}, {{"perm", Wholes({1, 0})}}) : e.In(name);
  };
  const Name a_scale = e.Add("scale", {e.In("a_scale")}, {{"scale", Number(e.Real("alpha", 1))}});
  const Name scale = e.Add("mul", {a_scale, e.In("b_scale")});
  Name y = ScaledIntegerProduct(
      e, {operand("A"), operand("B"), e.In("a_zero_point"), e.In("b_zero_point")}, scale,
      e.In("C"));
  if (!e.In("y_scale").empty()) {
    y = e.Add("quantize_linear", {y, e.In("y_scale"), e.In("y_zero_point")});
  }
  e.Give("Y", y);
}

Name Reshaped(Expansion& e, Name x, std::initializer_list<int64_t> shape) {
  return e.Add("reshape", {x}, {{"shape", Wholes(shape)}});
}

// The codes in `count` bytes of each row, lowest bits first. Unlike `unpack`, each of these nodes
// is cheap enough to be computed at load.
Name Codes(Expansion& e, Name bytes, int64_t rows, int64_t count, int64_t bits) {
  if (bits == 8) return Reshaped(e, bytes, {rows, count});
  const Name shifted = e.Add(
      "bit_shift", {Reshaped(e, bytes, {rows, count, 1})},
      {{"y", bits == 4 ? Wholes({0, 4}) : Wholes({0, 2, 4, 6})}, {"direction", Word("RIGHT")}});
  return Reshaped(e, e.Add("bitwise_and", {shifted}, {{"b", Whole(bits == 4 ? 15 : 3)}}),
                  {rows, -1});
}

Name FirstColumns(Expansion& e, Name x, int64_t count) {
  return e.Add("slice", {x},
               {{"starts", Wholes({0})}, {"ends", Wholes({count})}, {"axes", Wholes({1})}});
}

// The weight as floats, with a row for each block.
Name DequantizedBlocks(Expansion& e, int64_t n, int64_t blocks, int64_t block, int64_t bits) {
  const Name codes = Codes(e, e.In("B"), n * blocks, block * bits / 8, bits);
  const Name scales = e.In("scales");
  Name zeros = e.In("zero_points");
  if (const Tensor* known = e.FindConstant(zeros);
      known != nullptr && known->dtype != DType::kUInt8) {
    const Name centered =
        e.Add("sub", {e.Add("cast_like", {codes, zeros}), Reshaped(e, zeros, {n * blocks, 1})});
    return e.Add("mul", {centered, Reshaped(e, scales, {n * blocks, 1})});
  }
  Attrs attrs = {{"axis", Whole(0)}};
  if (zeros.empty()) {
    attrs.emplace_back("x_zero_point", Whole(int64_t{1} << (bits - 1)));
  } else {
    zeros = FirstColumns(e, Codes(e, zeros, n, (blocks * bits + 7) / 8, bits), blocks);
    zeros = Reshaped(e, zeros, {-1});
  }
  return e.Add("dequantize_linear", {codes, Reshaped(e, scales, {n * blocks}), zeros},
               std::move(attrs));
}

void MatMulNBits(Expansion& e) {
  e.Only("weight_prepacked", 0);
  e.Take("accuracy_level");  // It permits less accuracy than this has.
  const int64_t k = e.Count("K");
  const int64_t n = e.Count("N");
  const int64_t block = e.Count("block_size");
  int64_t bits = e.Integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    e.Lacks("bits other than 2, 4 and 8");
    bits = 8;
  }
  if (block % 8 != 0)
    e.Fail(absl::StrCat("block_size is ", block, ", but must be a multiple of 8"));
  Name weight = Reshaped(e, DequantizedBlocks(e, n, (k + block - 1) / block, block, bits), {n, -1});
  if (k % block != 0) weight = FirstColumns(e, weight, k);
  e.Give("Y", e.Add("gemm", {e.In("A"), weight, e.In("bias")}, {{"trans_b", Whole(1)}}));
}

Name Dequantized(Expansion& e, std::string_view input) {
  return e.Add("dequantize_linear", {e.In(input), e.In(absl::StrCat(input, "_scale")),
                                     e.In(absl::StrCat(input, "_zero_point"))});
}

// Without a zero point, the result has the dtype of the input X.
void GiveQuantized(Expansion& e, Name y) {
  Name zero = e.In("Y_zero_point");
  if (zero.empty()) zero = e.Add("cast_like", {e.Constant(0), e.In("X")});
  e.Give("Y", e.Add("quantize_linear", {y, e.In("Y_scale"), zero}));
}

void Unary(Expansion& e, std::string_view op, Attrs attrs = {}) {
  GiveQuantized(e, e.Add(op, {Dequantized(e, "X")}, std::move(attrs)));
}

void Binary(Expansion& e, std::string_view op) {
  GiveQuantized(e, e.Add(op, {Dequantized(e, "X"), Dequantized(e, "B")}));
}

void Pool(Expansion& e, std::string_view op, Attrs attrs = {}) {
  e.Only("channels_last", 0);
  Unary(e, op, std::move(attrs));
}

void QLinearAveragePool(Expansion& e) {
  Pool(e, "average_pool",
       e.Pass({"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"}));
}

// Before opset 13, all the axes from `axis` on made one row.
void QLinearSoftmax(Expansion& e) {
  if (e.Integer("opset") >= 13) return Unary(e, "softmax", e.Pass({"axis"}));
  const Name x = Dequantized(e, "X");
  const Name rows = e.Add("flatten", {x}, {{"axis", Whole(e.Integer("axis", -1))}});
  GiveQuantized(e, e.Add("reshape", {e.Add("softmax", {rows}), e.Add("shape", {x})},
                         {{"allowzero", Whole(1)}}));
}

void QLinearConcat(Expansion& e) {
  const Names rest = e.RestOfInputs();
  if (rest.empty() || rest.size() % 3 != 0) {
    return e.Fail("each of its tensors must come with a scale and a zero point");
  }
  Names parts;
  for (size_t i = 0; i < rest.size(); i += 3) {
    parts.push_back(e.Add("dequantize_linear", {rest[i], rest[i + 1], rest[i + 2]}));
  }
  GiveQuantized(e, e.Add("concat", parts, e.Pass({"axis"})));
}

constexpr std::string_view kUnary = "X X_scale X_zero_point? Y_scale Y_zero_point?";
constexpr std::string_view kBinary =
    "X X_scale X_zero_point? B B_scale B_zero_point? Y_scale Y_zero_point?";

constexpr auto kRules = std::to_array<ContribRule>({
    {"DequantizeLinear", "x x_scale x_zero_point?", "y", DequantizeLinear},
    {"DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?", "Y", DynamicQuantizeMatMul},
    {"MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?", "Y",
     MatMulIntegerToFloat},
    {"MatMulNBits", "A B scales zero_points? g_idx? bias?", "Y", MatMulNBits},
    {"QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?", "Y",
     QGemm},
    {"QLinearAdd", kBinary, "Y", [](Expansion& e) { Binary(e, "add"); }},
    {"QLinearAveragePool", kUnary, "Y", QLinearAveragePool},
    {"QLinearConcat", "Y_scale Y_zero_point", "Y", QLinearConcat},
    {"QLinearGlobalAveragePool", kUnary, "Y", [](Expansion& e) { Pool(e, "global_average_pool"); }},
    {"QLinearLeakyRelu", kUnary, "Y",
     [](Expansion& e) { Unary(e, "leaky_relu", e.Pass({"alpha"})); }},
    {"QLinearMul", kBinary, "Y", [](Expansion& e) { Binary(e, "mul"); }},
    {"QLinearSigmoid", kUnary, "Y", [](Expansion& e) { Unary(e, "sigmoid"); }},
    {"QLinearSoftmax", kUnary, "Y", QLinearSoftmax},
    {"QuantizeLinear", "x y_scale y_zero_point?", "y", QuantizeLinear},
});

}  // namespace

Name ScaledIntegerProduct(Expansion& e, Names operands, Name scale, Name bias) {
  const Name sums = e.Plus(e.Add("mat_mul_integer", std::move(operands)), bias);
  return e.Add("mul", {AsFloat32(e, sums), scale});
}

absl::Span<const ContribRule> QuantizedRules() { return kRules; }

}  // namespace tensord::onnx
