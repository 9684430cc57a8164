// Attention for any sizes, alignment and options, an element at a time.
#include "kernels/cuda/kernels/attention_rows.cuh"

namespace tensord::cuda {
namespace {

// The weights of the block's rows for the present keys.
struct Weights {
  float at[kProductTile][kProductTile + 4];
};

__global__ void __launch_bounds__(kBlock, 1) Attend(const __grid_constant__ AttentionParameters p) {
  constexpr int kParts = kAttentionWidth / kProductTile;
  if (Skipped(p.guard)) return;
  auto& rows = Shared<TileRows<kProductTile>>();
  Weights& held = Shared<Weights>();
  for (int64_t index = blockIdx.x; index < CountTiles<kProductTile>(p); index += gridDim.x) {
    const RowTile tile = PlaceTile(p, index, rows);
    const int count = tile.count;
    const int64_t column = tile.column;

    TileSums<float> sums[kParts];
    float tops[kShare] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    float totals[kShare] = {};  // Of this thread's columns.
    const int64_t end = tile.keys.end;
    for (int64_t key = tile.keys.begin; key < end; key += kProductTile) {
      const int64_t keys = Least(kProductTile, end - key);
      const int64_t k = tile.k + key * p.k.strides[2];
      const auto load_query = [&](int i, int64_t d) {
        return p.op.scale * LoadTerm<float>(p.dtype, p.q.data, rows.at[i].q + d);
      };
      const auto load_key = [&](int j, int64_t d) {
        return LoadTerm<float>(p.dtype, p.k.data, k + j * p.k.strides[2] + d);
      };
      TileSums<float> products;
      AddTileProduct(MakeFactor(count, true, load_query), MakeFactor(keys, true, load_key), p.depth,
                     products);
      TENSORD_NO_UNROLL
      for (int n = 0; n < kShare * kShare; ++n) {
        const int i = TileRow(n / kShare);
        const int j = TileColumn(n % kShare);
        const float product = products.Next();
        held.at[i][j] = i < count ? Score(p, rows.at[i], key + j, product) : -INFINITY;
      }
      TENSORD_UNROLL
      for (int i = 0; i < kShare; ++i) {
        float* weights = held.at[TileRow(i)];
        // This passes over a NaN, whose weight is NaN all the same.
        float top = tops[i];
        TENSORD_UNROLL
        for (int j = 0; j < kShare; ++j) top = fmaxf(top, weights[TileColumn(j)]);
        top = LargestAcross<kRowThreads>(top);
        const float shift = top == -INFINITY ? 0 : top;
        const float factor = expf(tops[i] - shift);
        tops[i] = top;
        totals[i] *= factor;
        TENSORD_UNROLL
        for (int j = 0; j < kShare; ++j) {
          totals[i] += weights[TileColumn(j)] = expf(weights[TileColumn(j)] - shift);
          TENSORD_UNROLL
          for (int part = 0; part < kParts; ++part) sums[part].at[i * kShare + j] *= factor;
        }
      }
      __syncthreads();
      const int64_t v = tile.v + key * p.v.strides[2];
      TENSORD_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int64_t left = column + part * kProductTile;
        const auto load_weight = [&](int i, int64_t j) { return held.at[i][j]; };
        const auto load_value = [&](int c, int64_t j) {
          return LoadTerm<float>(p.dtype, p.v.data, v + j * p.v.strides[2] + left + c);
        };
        AddTileProduct(MakeFactor(count, true, load_weight),
                       MakeFactor(p.width - left, false, load_value), left < p.width ? keys : 0,
                       sums[part]);
      }
    }

    TENSORD_UNROLL
    for (int i = 0; i < kShare; ++i) {
      const float total = SumAcross<kRowThreads>(totals[i]);
      const float share = 1 / total;
      const bool zeros = GivesZeros(p.op.masking, total);
      TENSORD_UNROLL
      for (int n = 0; n < kParts * kShare; ++n) {
        const int64_t c = column + n / kShare * kProductTile + TileColumn(n % kShare);
        if (TileRow(i) >= count || c >= p.width) continue;
        StoreSum(p.dtype, p.out, rows.at[TileRow(i)].out + c,
                 zeros ? 0 : share * sums[n / kShare].at[i * kShare + n % kShare]);
      }
    }
  }
}

}  // namespace

const void* PlainAttentionKernel() { return Entry<Attend>(); }

}  // namespace tensord::cuda
