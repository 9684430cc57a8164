// Rows of 8 or 4 bits in FBGEMM's fused layouts: the codes, then the row's scale, then its bias. An
// element is code * scale + bias. With 8 bits scale and bias are float32. With 4 they are float16,
// and the low half of a byte holds the earlier code. Nothing in a row is aligned.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_QUANTIZED_ROWS_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_QUANTIZED_ROWS_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord {

// Each row by CodingFor its smallest and largest element. Inputs: w [rows, width], float32, of an
// even width for 4 bits. Outputs: y [rows, CodeBytes + TrailerBytes], uint8.
struct QuantizeRows {
  static constexpr std::string_view kName = "quantize_rows";

  int bits = 8;
};

TENSORD_HOST_DEVICE int64_t CodeBytes(int bits, int64_t width) {
  return bits == 8 ? width : width / 2;
}
// Of the scale and the bias.
TENSORD_HOST_DEVICE int TrailerBytes(int bits) { return bits == 8 ? 8 : 4; }

struct RowScaling {
  float scale = 0;
  float bias = 0;
};

// A trailer's bytes are those of this number, the lowest first.
TENSORD_HOST_DEVICE uint64_t PackTrailer(int bits, RowScaling row) {
  if (bits == 8) return BitCast<uint32_t>(row.scale) | uint64_t{BitCast<uint32_t>(row.bias)} << 32;
  return ConvertElement<Float16>(row.scale).bits | uint64_t{ConvertElement<Float16>(row.bias).bits}
                                                       << 16;
}

TENSORD_HOST_DEVICE RowScaling UnpackTrailer(int bits, uint64_t trailer) {
  if (bits == 8) {
    return {BitCast<float>(static_cast<uint32_t>(trailer)),
            BitCast<float>(static_cast<uint32_t>(trailer >> 32))};
  }
  return {ConvertElement<float>(Float16{static_cast<uint16_t>(trailer)}),
          ConvertElement<float>(Float16{static_cast<uint16_t>(trailer >> 16)})};
}

struct RowCoding {
  RowScaling scaling;
  float inverse = 0;  // Nearly 1 / scale.
  float top = 0;      // The highest code.

  TENSORD_HOST_DEVICE uint32_t Code(float x) const {
    const float exact = (x - scaling.bias) * inverse;
    const float positive = exact > 0 ? exact : 0;
    // Beside 2^23 floats are whole numbers, so the addition rounds, to the nearest even.
    return BitCast<uint32_t>((positive < top ? positive : top) + 0x1p23F) & 0xffU;
  }
};

// Every rounding here is part of the format. A row with a NaN has that for `lowest`, and an empty
// one has zeros. A row that the format cannot hold reads back as NaN.
TENSORD_HOST_DEVICE RowCoding CodingFor(int bits, float lowest, float highest) {
  // Which of two zeros is the lower depends on the order in which they are met.
  lowest += 0.0F;
  highest += 0.0F;
  RowCoding coding;
  if (bits == 8) {
    const float range = highest - lowest;
    coding = {{range / 255, lowest}, 255 / (range + 1e-8F), 255};
  } else {
    const auto bias = ConvertElement<float>(ConvertElement<Float16>(lowest));
    auto scale = ConvertElement<float>(ConvertElement<Float16>((highest - bias) / 15));
    if (scale == 0) scale = 1;
    coding = {{scale, bias}, 1 / scale, 15};
  }
  if (std::isfinite(coding.scaling.scale)) return coding;
  const auto nan = BitCast<float>(0x7fc00000U);
  return {{nan, nan}, 0, 0};
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_QUANTIZED_ROWS_H_
