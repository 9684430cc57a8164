// What the attention kernels share: where a row lies, its masks, and the running softmax.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_ROWS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_ROWS_H_

#include "kernels/cuda/kernels/attention_parameters.h"
#include "kernels/cuda/kernels/matrix_units.cuh"
#include "kernels/cuda/kernels/product_tile.cuh"

namespace tensord::cuda {

// Where a row begins in each operand.
struct AttentionRow {
  int64_t q;
  int64_t bias;
  int64_t kept;
  int64_t out;
  KeyRange visible;
};

TENSORD_DEVICE AttentionRow PlaceRow(const AttentionParameters& p, int64_t batch, int64_t kv_head,
                                     int64_t row) {
  const int64_t head = kv_head * p.heads.value + TakeDigit(row, p.heads);
  const auto place = [&](const int64_t* strides) {
    return batch * strides[0] + head * strides[1] + row * strides[2];
  };
  const int64_t length = p.op.has_lengths ? LoadReadOnly(p.lengths + batch) : 0;
  return {place(p.q.strides), place(p.bias.strides), place(p.kept.strides), place(p.out_strides),
          VisibleKeys(p.op, row, p.queries, p.keys, length)};
}

// Those past the end of the group repeat its last row, so that loads need no branch.
template <int kRows>
struct TileRows {
  AttentionRow at[kRows];
};

struct RowTile {
  int count;
  int64_t column;
  int64_t k;  // Where the group's keys begin.
  int64_t v;
  KeyRange keys;    // What any of the rows sees.
  KeyRange common;  // What all of them see; it may end before it begins.
};

template <int kRows>
TENSORD_DEVICE int64_t TilesDown(const AttentionParameters& p) {
  return (p.heads.value * p.queries + kRows - 1) / kRows;
}

template <int kRows>
TENSORD_DEVICE int64_t CountTiles(const AttentionParameters& p) {
  return p.groups * TilesDown<kRows>(p) * p.across.value;
}

// The whole block calls it. It begins and ends with a barrier.
template <int kRows>
TENSORD_DEVICE RowTile PlaceTile(const AttentionParameters& p, int64_t index,
                                 TileRows<kRows>& rows) {
  const int64_t column = TakeDigit(index, p.across) * kAttentionWidth;
  const int64_t down = TilesDown<kRows>(p);
  int64_t batch = index / down;
  // The last rows first: under a causal mask they take the longest.
  const int64_t first = (down - 1 - (index - batch * down)) * kRows;
  const int64_t kv_head = TakeDigit(batch, p.kv_heads);
  const auto count = static_cast<int>(Least(kRows, p.heads.value * p.queries - first));
  __syncthreads();
  if (const auto i = static_cast<int>(threadIdx.x); i < kRows) {
    rows.at[i] = PlaceRow(p, batch, kv_head, first + Least(i, count - 1));
  }
  __syncthreads();
  const KeyRange top = rows.at[0].visible;
  const KeyRange bottom = rows.at[kRows - 1].visible;
  return {.count = count,
          .column = column,
          .k = batch * p.k.strides[0] + kv_head * p.k.strides[1],
          .v = batch * p.v.strides[0] + kv_head * p.v.strides[1],
          .keys = {top.begin, bottom.end},
          .common = {bottom.begin, top.end}};
}

TENSORD_DEVICE float KeptScore(const AttentionParameters& p, bool kept, float score) {
  const float dropped = p.op.has_filter ? 0 : -INFINITY;
  const bool adds = !p.op.has_filter && p.op.masking != Masking::kHiding;
  return kept ? score : adds ? score + dropped : dropped;
}

TENSORD_DEVICE float BiasedScore(const AttentionParameters& p, float bias, float score) {
  const float hiding = p.op.masking == Masking::kHiding ? -INFINITY : NAN;
  return bias == hiding ? bias : score + bias;
}

// What enters the softmax, from the scaled product of a row and a key.
TENSORD_DEVICE float Score(const AttentionParameters& p, const AttentionRow& row, int64_t key,
                           float score) {
  if (key < row.visible.begin || key >= row.visible.end) return -INFINITY;
  if (p.op.softcap > 0) score = p.op.softcap * tanhf(score / p.op.softcap);
  if (p.kept.data != nullptr) {
    const uint8_t* kept = As<uint8_t>(p.kept.data) + row.kept + key * p.kept.strides[3];
    score = KeptScore(p, LoadReadOnly(kept) != 0, score);
  }
  if (p.bias.data == nullptr) return score;
  return BiasedScore(
      p, LoadTerm<float>(p.bias_dtype, p.bias.data, row.bias + key * p.bias.strides[3]), score);
}

using Quad = Pack<float, 4>;

TENSORD_DEVICE Quad WidenQuad(DType dtype, Pack<uint16_t, 4> bits) {
  Quad quad;
  TENSORD_UNROLL
  for (int e = 0; e < 4; ++e) {
    quad.lanes[e] = dtype == DType::kFloat16 ? ConvertElement<float>(Float16{bits.lanes[e]})
                                             : ConvertElement<float>(BFloat16{bits.lanes[e]});
  }
  return quad;
}

// A thread's scores of one row, for the four keys from each of key, key + kApart and so on.
template <int kQuads, int kApart>
struct RowScores {
  static constexpr int kCount = 4 * kQuads;

  // Calls visit(n, element) for each score with its element of a mask's row. `key` is a multiple of
  // 4. Keys past the last get some other key's.
  template <typename T, typename Visit>
  static TENSORD_DEVICE void Read(const AttentionParameters::Operand& mask, int64_t row, int key,
                                  int keys, Visit visit) {
    const T* from = As<T>(mask.data) + row;
    if (mask.in_quads) {
      TENSORD_UNROLL
      for (int j = 0; j < kQuads; ++j) {
        const auto quad = LoadReadOnly(
            reinterpret_cast<const Pack<T, 4>*>(from + min(key + j * kApart, keys - 4)));
        TENSORD_UNROLL
        for (int e = 0; e < 4; ++e) visit(4 * j + e, quad.lanes[e]);
      }
      return;
    }
    const auto stride = static_cast<int>(mask.strides[3]);
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) {
      visit(n, LoadReadOnly(from + min(key + n / 4 * kApart + n % 4, keys - 1) * stride));
    }
  }

  // Does what Score does, to unscaled products. With `at_edge` some of the keys may not be visible.
  TENSORD_DEVICE void Adjust(const AttentionParameters& p, const AttentionRow& row, int key,
                             bool at_edge) {
    const auto keys = static_cast<int>(p.keys);
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) at[n] *= p.op.scale;
    if (p.kept.data != nullptr) {
      Read<uint8_t>(p.kept, row.kept, key, keys,
                    [&](int n, uint8_t kept) { at[n] = KeptScore(p, kept != 0, at[n]); });
    }
    if (p.bias.data != nullptr && p.bias_dtype == DType::kFloat32) {
      Read<float>(p.bias, row.bias, key, keys,
                  [&](int n, float bias) { at[n] = BiasedScore(p, bias, at[n]); });
    } else if (p.bias.data != nullptr) {
      Read<uint16_t>(p.bias, row.bias, key, keys, [&](int n, uint16_t bits) {
        at[n] = BiasedScore(p, WidenQuad(p.bias_dtype, {{bits}}).lanes[0], at[n]);
      });
    }
    if (!at_edge) return;
    const int begin = static_cast<int>(row.visible.begin) - key;
    const int end = static_cast<int>(row.visible.end) - key;
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) {
      const int place = n / 4 * kApart + n % 4;
      if (place < begin || place >= end) at[n] = -INFINITY;
    }
  }

  float at[kCount];
};

// Of kThreads neighbours in a warp. It passes over a NaN, whose weight is NaN all the same.
template <int kThreads>
TENSORD_DEVICE float LargestAcross(float value) {
  TENSORD_UNROLL
  for (int flip = 1; flip < kThreads; flip *= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0U, value, flip));
  }
  return value;
}

template <int kThreads>
TENSORD_DEVICE float SumAcross(float value) {
  TENSORD_UNROLL
  for (int flip = 1; flip < kThreads; flip *= 2) value += __shfl_xor_sync(~0U, value, flip);
  return value;
}

// Of a score, in a row whose largest is `top`. The difference is taken first, since a mask of the
// lowest float would overflow in the product.
TENSORD_DEVICE float WeightOf(float score, float top) {
  constexpr float kLog2E = 1.4426950408889634F;
  return QuickExp2((score - (top == -INFINITY ? 0 : top)) * kLog2E);
}

// Of a row whose keys kThreads neighbours share.
template <int kThreads>
struct RunningSoftmax {
  // Turns scores into weights, and returns the factor for the sums so far.
  template <int kCount>
  TENSORD_DEVICE float Take(float (&scores)[kCount]) {
    const float before = top;
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) top = fmaxf(top, scores[n]);
    top = LargestAcross<kThreads>(top);
    float added = 0;
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) added += scores[n] = WeightOf(scores[n], top);
    const float factor = WeightOf(before, top);
    total = fmaf(total, factor, added);
    return factor;
  }

  float top = -INFINITY;
  float total = 0;  // Of this thread's keys.
};

// Turns a row's sums into its results.
class RowFinisher {
 public:
  TENSORD_DEVICE RowFinisher(const AttentionParameters& p, float total)
      : share_(1 / total), zeros_(GivesZeros(p.op.masking, total)) {}

  TENSORD_DEVICE float operator()(float sum) const { return zeros_ ? 0 : share_ * sum; }

 private:
  float share_;
  bool zeros_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_ROWS_H_
