// dequantize_packed: GGUF's block formats, each as a formula over the bytes of all blocks at once.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/graph/lower/map.h"
#include "kernels/graph/lower/movement.h"
#include "kernels/graph/lower/views.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/packing.h"

namespace tensord {
namespace {

// Every value here has a row for each block.
class Blocks {
 public:
  Blocks(Builder& b, View bytes) : b_(b), bytes_(std::move(bytes)) {}

  View Bytes(int64_t at, int64_t count) const { return SliceView(bytes_, 1, at, count); }

  View Signed(int64_t at, int64_t count) const {
    View bytes = Bytes(at, count);
    bytes.dtype = DType::kInt8;
    return Real(bytes);
  }

  // A little-endian float, which need not be aligned.
  View Float(int64_t at, DType dtype = DType::kFloat16) const {
    const DType bits = SizeOf(dtype) == 2 ? DType::kUInt16 : DType::kUInt32;
    View word = Cast(b_, Bytes(at, 1), bits);
    for (int i = 1; i < static_cast<int>(SizeOf(dtype)); ++i) {
      word = Join(word, Cast(b_, Bytes(at + i, 1), bits), 8 * i);
    }
    word.dtype = dtype;
    return Real(word);
  }

  // Of each `run` bytes, the lowest `bits` of every byte, then the next `bits` of every byte, and
  // so on.
  View Fields(int64_t at, int64_t count, int bits, int64_t run) const {
    const View runs = Reshape(b_, Bytes(at, count), {rows(), count / run, 1, run});
    const View shifts = Mul(b_, Reshape(b_, Iota(b_, DType::kUInt8, 8 / bits), {-1, 1}), bits);
    return Flat(Low(Apply(b_, MapOp::kShiftRight, {runs, shifts}), bits));
  }

  // Each byte is a fraction of 256 in base 3. The first digit of every byte, then the second...
  View Trits(int64_t at, int64_t count, int64_t digits) const {
    static constexpr std::array<uint8_t, 5> kPowers = {1, 3, 9, 27, 81};
    const View powers = b_.AddConstant(DType::kUInt8, {digits, 1}, kPowers.data());
    const View rest = Cast(b_, Mul(b_, Unsqueeze(b_, Bytes(at, count), 1), powers), DType::kInt32);
    return Flat(High(Mul(b_, rest, 3), 8));
  }

  View Low(const View& x, int bits) const { return And(b_, x, (1 << bits) - 1); }
  View High(const View& x, double from) const { return Apply(b_, MapOp::kShiftRight, {x, from}); }
  View Join(const View& low, const View& high, double at) const {
    return Or(b_, low, Apply(b_, MapOp::kShiftLeft, {high, at}));
  }
  View Chain(const Views& parts) const { return Concat(b_, parts, 1); }

  View Real(const View& x, int minus = 0) const {
    const View real = Cast(b_, x, DType::kFloat32);
    return minus == 0 ? real : Sub(b_, real, minus);
  }
  View Lookup(absl::Span<const float> table, const View& codes) const {
    const View entries = b_.AddConstant(DType::kFloat32, {std::ssize(table)}, table.data());
    return Take(b_, entries, Cast(b_, codes, DType::kInt32), 0);
  }

  // Each of `few` goes with an equal share of `many`.
  View Times(const View& many, const View& few) const { return Shared(MapOp::kMul, many, few); }
  View Plus(const View& many, const View& few) const { return Shared(MapOp::kAdd, many, few); }
  View Minus(const View& many, const View& few) const { return Shared(MapOp::kSub, many, few); }

 private:
  int64_t rows() const { return bytes_.shape[0]; }
  View Flat(const View& x) const { return Reshape(b_, x, {rows(), -1}); }
  View Shared(MapOp op, const View& many, const View& few) const {
    return Flat(
        Apply(b_, op, {Reshape(b_, many, {rows(), few.shape[1], -1}), Unsqueeze(b_, few, 2)}));
  }

  Builder& b_;
  View bytes_;
};

constexpr std::array<float, 16> kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                              1,    13,   25,  38,  53,  69,  89,  113};
// Twice the E2M1 floats, so the scales beside them are halved.
constexpr std::array<float, 16> kFp4Doubled = {0, 1,  2,  3,  4,  6,  8,  12,
                                               0, -1, -2, -3, -4, -6, -8, -12};

View Nibbles(const Blocks& k, int64_t at) { return k.Fields(at, 16, 4, 16); }
View FiveBits(const Blocks& k, int64_t at) {
  return k.Join(Nibbles(k, at + 4), k.Fields(at, 4, 1, 1), 4);
}

View Q10(const Blocks& k) {
  static constexpr std::array<float, 2> kSigns = {-1, 1};
  return k.Times(k.Lookup(kSigns, k.Fields(2, 16, 1, 1)), k.Float(0));
}
View Q20(const Blocks& k) { return k.Times(k.Real(k.Fields(2, 16, 2, 1), 1), k.Float(0)); }
View Q40(const Blocks& k) { return k.Times(k.Real(Nibbles(k, 2), 8), k.Float(0)); }
View Q41(const Blocks& k) { return k.Plus(k.Times(k.Real(Nibbles(k, 4)), k.Float(0)), k.Float(2)); }
View Q50(const Blocks& k) { return k.Times(k.Real(FiveBits(k, 2), 16), k.Float(0)); }
View Q51(const Blocks& k) {
  return k.Plus(k.Times(k.Real(FiveBits(k, 4)), k.Float(0)), k.Float(2));
}
View Q80(const Blocks& k) { return k.Times(k.Signed(2, 32), k.Float(0)); }
View Q81(const Blocks& k) { return k.Times(k.Signed(4, 32), k.Float(0)); }
View Q8K(const Blocks& k) { return k.Times(k.Signed(4, 256), k.Float(0, DType::kFloat32)); }

// Each part of a block has a small scale and minimum, and the block two floats at `at` for those.
View TwoLevels(const Blocks& k, const View& codes, const View& scales, const View& minima,
               int64_t at) {
  return k.Minus(k.Times(k.Real(codes), k.Times(k.Real(scales), k.Float(at))),
                 k.Times(k.Real(minima), k.Float(at + 2)));
}

View Q2K(const Blocks& k) {
  return TwoLevels(k, k.Fields(16, 64, 2, 32), k.Low(k.Bytes(0, 16), 4), k.High(k.Bytes(0, 16), 4),
                   80);
}

View Q3K(const Blocks& k) {
  const View codes = k.Join(k.Fields(32, 64, 2, 32), k.Fields(0, 32, 1, 32), 2);
  const View scales = k.Join(k.Fields(96, 8, 4, 8), k.Fields(104, 4, 2, 4), 4);
  return k.Times(k.Real(codes, 4), k.Times(k.Real(scales, 32), k.Float(108)));
}

// Eight scales and eight minima of six bits lie in twelve bytes.
View WithSixBitScales(const Blocks& k, const View& codes) {
  const auto eight = [&](const View& first, const View& nibbles) {
    return k.Chain({k.Low(first, 6), k.Join(nibbles, k.High(first, 6), 4)});
  };
  return TwoLevels(k, codes, eight(k.Bytes(4, 4), k.Low(k.Bytes(12, 4), 4)),
                   eight(k.Bytes(8, 4), k.High(k.Bytes(12, 4), 4)), 0);
}

View Q4K(const Blocks& k) { return WithSixBitScales(k, k.Fields(16, 128, 4, 32)); }
View Q5K(const Blocks& k) {
  return WithSixBitScales(k, k.Join(k.Fields(48, 128, 4, 32), k.Fields(16, 32, 1, 32), 4));
}

View Q6K(const Blocks& k) {
  const View codes = k.Join(k.Fields(0, 128, 4, 64), k.Fields(128, 64, 2, 32), 4);
  return k.Times(k.Real(codes, 32), k.Times(k.Signed(192, 16), k.Float(208)));
}

View Iq4Nl(const Blocks& k) { return k.Times(k.Lookup(kIq4Levels, Nibbles(k, 2)), k.Float(0)); }

View Iq4Xs(const Blocks& k) {
  const View scales = k.Real(k.Join(k.Fields(4, 4, 4, 1), k.Fields(2, 2, 2, 1), 4), 32);
  return k.Times(k.Lookup(kIq4Levels, k.Fields(8, 128, 4, 16)), k.Times(scales, k.Float(0)));
}

View Tq10(const Blocks& k) {
  const View trits = k.Chain({k.Trits(0, 32, 5), k.Trits(32, 16, 5), k.Trits(48, 4, 4)});
  return k.Times(k.Real(trits, 1), k.Float(52));
}
View Tq20(const Blocks& k) { return k.Times(k.Real(k.Fields(0, 64, 2, 32), 1), k.Float(64)); }

View Mxfp4(const Blocks& k) {
  std::array<float, 256> scales;
  for (int byte = 0; byte < 256; ++byte) scales[byte] = std::ldexp(1.0F, byte - 128);
  return k.Times(k.Lookup(kFp4Doubled, Nibbles(k, 1)), k.Lookup(scales, k.Bytes(0, 1)));
}

// The scales are E4M3 floats without a sign, whose NaN counts as 0.
View Nvfp4(const Blocks& k) {
  std::array<float, 256> scales;
  for (int byte = 0; byte < 256; ++byte) {
    const int exponent = byte / 8 % 16;
    const int significand = byte % 8 + (exponent == 0 ? 0 : 8);
    scales[byte] = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 11);
  }
  scales[127] = 0;
  return k.Times(k.Lookup(kFp4Doubled, k.Fields(4, 32, 4, 8)), k.Lookup(scales, k.Bytes(0, 4)));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  View (*decode)(const Blocks& k);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, Q10},      {"gguf:q2_0", 64, 18, Q20},    {"gguf:q4_0", 32, 18, Q40},
    {"gguf:q4_1", 32, 20, Q41},       {"gguf:q5_0", 32, 22, Q50},    {"gguf:q5_1", 32, 24, Q51},
    {"gguf:q8_0", 32, 34, Q80},       {"gguf:q8_1", 32, 36, Q81},    {"gguf:q2_k", 256, 84, Q2K},
    {"gguf:q3_k", 256, 110, Q3K},     {"gguf:q4_k", 256, 144, Q4K},  {"gguf:q5_k", 256, 176, Q5K},
    {"gguf:q6_k", 256, 210, Q6K},     {"gguf:q8_k", 256, 292, Q8K},  {"gguf:iq4_nl", 32, 18, Iq4Nl},
    {"gguf:iq4_xs", 256, 136, Iq4Xs}, {"gguf:tq1_0", 256, 54, Tq10}, {"gguf:tq2_0", 256, 66, Tq20},
    {"gguf:mxfp4", 32, 17, Mxfp4},    {"gguf:nvfp4", 64, 36, Nvfp4}};

absl::StatusOr<Format> FindFormat(std::string_view name) {
  std::string known;
  for (const Format& format : kFormats) {
    if (format.name == name) return format;
    absl::StrAppend(&known, known.empty() ? "" : ", ", format.name);
  }
  return Invalid("format is ", Quote(name), ", but the supported ones are ", known);
}

}  // namespace

absl::StatusOr<Views> DequantizePacked(Builder& b, const Args& args) {
  const View& x = args.Input("x");
  const Dims shape = args.Ints("shape");
  const DType to = args.Has("output_dtype") ? args.Type("output_dtype") : DType::kFloat32;
  if (!kFloatTypes.contains(to))
    return Invalid("output_dtype is ", to, ", but must be a float dtype");
  TD_ASSIGN_OR_RETURN(const Format format, FindFormat(args.String("format")));
  TD_RETURN_IF_ERROR(Within("shape", CheckedByteSize(to, shape).status()));
  if (shape.empty() || shape.back() % format.elements != 0) {
    return Invalid("shape is ", FormatDims(shape), ", but its last size must be a multiple of ",
                   format.elements, ", the elements in a block of ", format.name);
  }
  const int64_t blocks = NumElements(shape) / format.elements;
  if (x.shape != Shape{blocks * format.bytes}) {
    return Invalid("x has shape ", FormatDims(x.shape), ", but ", blocks, " blocks of ",
                   format.name, " take [", blocks * format.bytes, "]");
  }
  if (blocks == 0) return Views{Full(b, to, shape, 0)};
  View bytes = Reshape(b, x, {blocks, format.bytes});
  TD_RETURN_IF_ERROR(b.status());
  return Views{Reshape(b, Cast(b, format.decode(Blocks(b, std::move(bytes))), to), shape)};
}

}  // namespace tensord
