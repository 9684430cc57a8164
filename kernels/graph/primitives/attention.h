#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_ATTENTION_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_ATTENTION_H_

#include <cstdint>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord {

inline constexpr DTypeSet kAttentionTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};

// What -inf means in an attention's mask.
enum class Masking : uint8_t {
  kHiding,   // It hides the key, whatever its score. A query that sees no key gives zeros.
  kAdding,   // It is added like any number, so a query whose scores are all -inf gives NaN.
  kGuarded,  // As kAdding, but a query whose weights would be NaN gives zeros.
};

// out = softmax(cap(scale * q k^T) + mask) v, in float32, without ever holding all the scores.
// Inputs: q [batch, heads, queries, depth], k [batch, kv_heads, keys, depth] and
// v [batch, kv_heads, keys, width], of one of kAttentionTypes, not empty, and with any strides but
// a last one of 1. Then, if `has_mask`, mask [batch, heads, queries, keys] with any strides, of
// bool, of float32 or of q's dtype. Then, if `has_filter`, which needs a mask of numbers, filter,
// of bool and otherwise like the mask. Then, if `has_lengths`, lengths [batch], int64, from 0 to
// 2^62. Outputs: out [batch, heads, queries, width], or with `heads_inside` [batch, queries, heads,
// width].
//
// Head h reads the keys and values of head h / (heads / kv_heads). A key is hidden from a query if
// it is outside VisibleKeys, whatever its score. In a mask, true is 0 and false is -inf. A hidden
// value that is not finite may give NaN, unless it lies past its batch's length. Where the filter
// has false, the mask's number takes the place of the score instead of being added to it.
//
// The softmax's weights may be rounded to q's dtype before they multiply the values.
struct Attention {
  static constexpr std::string_view kName = "attention";
  static constexpr int kMask = 3, kFilter = 4;

  float scale = 1;
  float softcap = 0;  // If positive, cap(s) is softcap * tanh(s / softcap).
  // Query i stands at key i + offset; with lengths, at key i + length - queries.
  int64_t offset = 0;
  // How many keys it sees on either side of that one, up to 2^61; -1 for all.
  int64_t left = -1;
  int64_t right = -1;
  bool has_mask = false;
  bool has_lengths = false;
  bool heads_inside = false;
  bool has_filter = false;
  Masking masking = Masking::kHiding;
};

// Whether a query gives zeros, by the sum of its weights before they are divided by that.
TENSORD_HOST_DEVICE bool GivesZeros(Masking masking, float total) {
  return masking == Masking::kGuarded ? !(total > 0) : masking == Masking::kHiding && total == 0;
}

struct KeyRange {
  int64_t begin;
  int64_t end;
};

// Within 0 to `keys`, and neither end falls as `query` rises. `length` counts only with lengths.
TENSORD_HOST_DEVICE KeyRange VisibleKeys(const Attention& op, int64_t query, int64_t queries,
                                         int64_t keys, int64_t length) {
  const int64_t at = query + (op.has_lengths ? length - queries : op.offset);
  int64_t end = op.has_lengths && length < keys ? length : keys;
  if (op.right >= 0 && at + op.right < end) end = at + op.right < 0 ? 0 : at + op.right + 1;
  const int64_t begin = op.left >= 0 && at > op.left ? at - op.left : 0;
  return {begin < end ? begin : end, end};
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_ATTENTION_H_
