// Attention with float32 products. A thread has four rows; of those, 8 scores and an eighth of the
// results. Operands pass through shared memory in slices, each copied while the last is used.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_FLOAT_H_
#define TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_FLOAT_H_

#include "kernels/cuda/kernels/attention_rows.cuh"

namespace tensord::cuda {

template <int kWidth>
class FloatAttention {
 public:
  static TENSORD_DEVICE void Run(const AttentionParameters& p) {
    for (int64_t index = blockIdx.x; index < CountTiles<kRows>(p); index += gridDim.x) {
      FloatAttention(p, index).Attend();
    }
  }

 private:
  static constexpr int kRows = kTiledAttentionRows;
  static constexpr int kKeys = 64;
  static constexpr int kTeam = 8;        // The threads that share their rows.
  static constexpr int kDepthQuads = 4;  // In a slice of queries and keys.
  static constexpr int kWidthQuads = kWidth / 4;
  static constexpr int kOwnQuads = kWidthQuads / kTeam;
  static constexpr int kSliceKeys = 2048 / kWidth;  // In a slice of values.
  using Scores = RowScores<2, 4 * kTeam>;

  // The spare quads put neighbouring rows in different banks.
  union Slice {
    Quad factors[kRows + kKeys][kDepthQuads + 1];
    Quad values[kSliceKeys][kWidthQuads];
  };
  struct alignas(16) Storage {
    Slice slices[2];
    Quad weights[kRows][kKeys / 4 + 1];
    TileRows<kRows> rows;
  };

  TENSORD_DEVICE FloatAttention(const AttentionParameters& p, int64_t index)
      : p_(p), held_(Shared<Storage>()), tile_(PlaceTile(p, index, held_.rows)) {}

  static TENSORD_DEVICE int Thread() { return static_cast<int>(threadIdx.x); }
  static TENSORD_DEVICE int Member() { return Thread() % kTeam; }
  static TENSORD_DEVICE int Row(int i) {
    return Thread() / 32 * 16 + Thread() % 32 / kTeam + 4 * i;
  }
  TENSORD_DEVICE int end() const { return static_cast<int>(tile_.keys.end); }

  TENSORD_DEVICE void Fetch(Quad& to, const std::byte* data, int64_t at, bool zeros) const {
    if (p_.dtype == DType::kFloat32) return StartCopy(&to, As<float>(data) + at, zeros);
    const auto* from = reinterpret_cast<const Pack<uint16_t, 4>*>(As<uint16_t>(data) + at);
    Store(&to, zeros ? Quad{} : WidenQuad(p_.dtype, LoadReadOnly(from)));
  }

  TENSORD_DEVICE void FetchFactors(int key, int deep) {
    const int thread = Computed(Thread());
    Slice& slice = held_.slices[current_ ^ 1];
    const int quad = thread % kDepthQuads;
    const int d = deep + 4 * quad;
    TENSORD_UNROLL
    for (int n = 0; n < kRows * kDepthQuads / kTiledAttentionBlock; ++n) {
      const int i = thread / kDepthQuads + n * (kTiledAttentionBlock / kDepthQuads);
      Fetch(slice.factors[i][quad], p_.q.data, held_.rows.at[i].q + d, d >= p_.depth);
      // Neighbouring threads read neighbouring rows, and yet each gets neighbouring keys.
      const int j = key + i / 32 * 32 + i % kTeam * 4 + i % 32 / kTeam;
      Fetch(slice.factors[kRows + i][quad], p_.k.data, tile_.k + j * p_.k.strides[2] + d,
            d >= p_.depth || j >= end());
    }
  }

  TENSORD_DEVICE void FetchValues(int key) {
    const int thread = Computed(Thread());
    Slice& slice = held_.slices[current_ ^ 1];
    const int quad = thread % kWidthQuads;
    const int64_t column = tile_.column + 4 * quad;
    TENSORD_UNROLL
    for (int n = 0; n < kSliceKeys * kWidthQuads / kTiledAttentionBlock; ++n) {
      const int j = thread / kWidthQuads + n * (kTiledAttentionBlock / kWidthQuads);
      Fetch(slice.values[j][quad], p_.v.data, tile_.v + (key + j) * p_.v.strides[2] + column,
            column >= p_.width || key + j >= end());
    }
  }

  // Makes what was fetched the current slice, and frees the other.
  TENSORD_DEVICE void Turn() {
    AwaitCopies();
    __syncthreads();
    current_ ^= 1;
  }

  TENSORD_DEVICE void AddProducts(Scores (&scores)[4]) const {
    const Slice& slice = held_.slices[current_];
    TENSORD_UNROLL
    for (int quad = 0; quad < kDepthQuads; ++quad) {
      Quad q[4];
      TENSORD_UNROLL
      for (int i = 0; i < 4; ++i) q[i] = Load(&slice.factors[Row(i)][quad]);
      TENSORD_UNROLL
      for (int n = 0; n < Scores::kCount; ++n) {
        const Quad k = Load(&slice.factors[kRows + n * kTeam + Member()][quad]);
        TENSORD_UNROLL
        for (int m = 0; m < 16; ++m) {
          scores[m % 4].at[n] = fmaf(q[m % 4].lanes[m / 4], k.lanes[m / 4], scores[m % 4].at[n]);
        }
      }
    }
  }

  TENSORD_DEVICE void Weigh(int key, Scores (&scores)[4]) {
    const bool at_edge = key < tile_.common.begin || key + kKeys > tile_.common.end;
    TENSORD_UNROLL
    for (int i = 0; i < 4; ++i) {
      scores[i].Adjust(p_, held_.rows.at[Row(i)], key + 4 * Member(), at_edge);
    }
    TENSORD_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float factor = softmax_[i].Take(scores[i].at);
      TENSORD_UNROLL
      for (int n = 0; n < 4 * kOwnQuads; ++n) sums_[i][n / 4].lanes[n % 4] *= factor;
      TENSORD_UNROLL
      for (int j = 0; j < 2; ++j) {
        const float* w = scores[i].at + 4 * j;
        Store(&held_.weights[Row(i)][j * kTeam + Member()], Quad{{w[0], w[1], w[2], w[3]}});
      }
    }
  }

  // `first` is the slice's first key within the tile.
  TENSORD_DEVICE void AddValues(int first) {
    constexpr int kUnrolled = 16;
    const Slice& slice = held_.slices[current_];
    TENSORD_NO_UNROLL
    for (int outer = 0; outer < kSliceKeys; outer += kUnrolled) {
      TENSORD_UNROLL
      for (int inner = 0; inner < kUnrolled; inner += 4) {
        Quad w[4];
        TENSORD_UNROLL
        for (int i = 0; i < 4; ++i) {
          w[i] = Load(&held_.weights[Row(i)][(first + outer) / 4 + inner / 4]);
        }
        TENSORD_UNROLL
        for (int n = 0; n < 4 * kOwnQuads; ++n) {
          const int j = n / kOwnQuads;
          const int own = n % kOwnQuads;
          const Quad v = Load(&slice.values[outer + inner + j][own * kTeam + Member()]);
          TENSORD_UNROLL
          for (int m = 0; m < 16; ++m) {
            float& sum = sums_[m / 4][own].lanes[m % 4];
            sum = fmaf(w[m / 4].lanes[j], v.lanes[m % 4], sum);
          }
        }
      }
    }
  }

  TENSORD_DEVICE void Put(int64_t at, const Quad& y) const {
    if (p_.dtype == DType::kFloat32) {
      return Store(reinterpret_cast<Quad*>(As<float>(p_.out) + at), y);
    }
    Pack<uint16_t, 4> bits;
    TENSORD_UNROLL
    for (int e = 0; e < 4; ++e) {
      bits.lanes[e] = p_.dtype == DType::kFloat16 ? ConvertElement<Float16>(y.lanes[e]).bits
                                                  : ConvertElement<BFloat16>(y.lanes[e]).bits;
    }
    Store(reinterpret_cast<Pack<uint16_t, 4>*>(As<uint16_t>(p_.out) + at), bits);
  }

  TENSORD_DEVICE void Attend() {
    const auto depth = static_cast<int>(p_.depth);
    const bool has_rows = Thread() / 32 * 16 < tile_.count;
    int key = static_cast<int>(tile_.keys.begin) / 4 * 4;
    if (key < end()) FetchFactors(key, 0);
    for (; key < end(); key += kKeys) {
      Scores scores[4] = {};
      TENSORD_NO_UNROLL
      for (int next = 4 * kDepthQuads; next < depth + 4 * kDepthQuads; next += 4 * kDepthQuads) {
        Turn();
        next < depth ? FetchFactors(key, next) : FetchValues(key);
        if (has_rows) AddProducts(scores);
      }
      if (has_rows) Weigh(key, scores);
      const int keys = min(kKeys, end() - key);
      TENSORD_NO_UNROLL
      for (int first = 0; first < keys; first += kSliceKeys) {
        Turn();
        if (first + kSliceKeys < keys) {
          FetchValues(key + first + kSliceKeys);
        } else if (key + kKeys < end()) {
          FetchFactors(key + kKeys, 0);
        }
        if (has_rows) AddValues(first);
      }
    }

    TENSORD_UNROLL
    for (int i = 0; i < 4; ++i) {
      const RowFinisher finish(p_, SumAcross<kTeam>(softmax_[i].total));
      TENSORD_UNROLL
      for (int own = 0; own < kOwnQuads; ++own) {
        const int64_t column = tile_.column + 4 * (own * kTeam + Member());
        const float* sums = sums_[i][own].lanes;
        if (Row(i) >= tile_.count || column >= p_.width) continue;
        Put(held_.rows.at[Row(i)].out + column,
            {{finish(sums[0]), finish(sums[1]), finish(sums[2]), finish(sums[3])}});
      }
    }
  }

  const AttentionParameters& p_;
  Storage& held_;
  const RowTile tile_;
  int current_ = 0;
  RunningSoftmax<kTeam> softmax_[4];
  Quad sums_[4][kOwnQuads] = {};
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_ATTENTION_FLOAT_H_
