// Attention by tiles of keys. Each query keeps its largest score so far, and sums that are relative
// to it, which are scaled down whenever a larger one comes.
#include "kernels/cuda/kernels/product_tile.cuh"

namespace tensord::cuda {
namespace {

// What the block knows of its rows, and their weights for the present keys.
struct Rows {
  int64_t q[kProductTile];  // Where each begins in its operand.
  int64_t mask[kProductTile];
  int64_t filter[kProductTile];
  int64_t out[kProductTile];
  KeyRange visible[kProductTile];
  float weights[kProductTile][kProductTile + 4];
};

TENSORD_DEVICE void PlaceRow(const AttentionParameters& p, int64_t batch, int64_t kv_head,
                             int64_t row, int i, Rows& rows) {
  const int64_t head = kv_head * p.heads.value + TakeDigit(row, p.heads);
  const auto place = [&](const int64_t* strides) {
    return batch * strides[0] + head * strides[1] + row * strides[2];
  };
  rows.q[i] = place(p.q.strides);
  rows.mask[i] = place(p.mask.strides);
  rows.filter[i] = place(p.filter.strides);
  rows.out[i] = place(p.out_strides);
  const int64_t length = p.op.has_lengths ? LoadReadOnly(p.lengths + batch) : 0;
  rows.visible[i] = VisibleKeys(p.op, row, p.queries, p.keys, length);
}

// What enters the softmax, from the product of row `i` and a key.
TENSORD_DEVICE float Score(const AttentionParameters& p, const Rows& rows, int i, int64_t key,
                           float product) {
  if (key < rows.visible[i].begin || key >= rows.visible[i].end) return -INFINITY;
  if (p.op.softcap > 0) product = p.op.softcap * tanhf(product / p.op.softcap);
  if (!p.op.has_mask) return product;
  const int64_t at = rows.mask[i] + key * p.mask.strides[3];
  if (p.mask_dtype == DType::kBool) {
    return LoadReadOnly(As<uint8_t>(p.mask.data) + at) != 0 ? product : -INFINITY;
  }
  const auto bias = LoadTerm<float>(p.dtype, p.mask.data, at);
  if (p.op.has_filter &&
      LoadReadOnly(As<uint8_t>(p.filter.data) + rows.filter[i] + key * p.filter.strides[3]) == 0) {
    return bias;
  }
  return bias == -INFINITY && p.op.masking == Masking::kHiding ? bias : product + bias;
}

template <typename Join>
TENSORD_DEVICE float AcrossRow(float value, Join join) {
  TENSORD_UNROLL
  for (int flip = 1; flip < kRowThreads; flip *= 2) {
    value = join(value, __shfl_xor_sync(~0U, value, flip));
  }
  return value;
}

__global__ void __launch_bounds__(kBlock, 1) Attend(const __grid_constant__ AttentionParameters p) {
  constexpr int kParts = kAttentionWidth / kProductTile;
  if (Skipped(p.guard)) return;
  Rows& rows = Shared<Rows>();
  for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    int64_t batch = tile;
    const int64_t column = TakeDigit(batch, p.across) * kAttentionWidth;
    const int64_t first = TakeDigit(batch, p.down) * kProductTile;
    const int64_t kv_head = TakeDigit(batch, p.kv_heads);
    const auto count = static_cast<int>(Least(kProductTile, p.heads.value * p.queries - first));
    __syncthreads();
    if (const auto i = static_cast<int>(threadIdx.x); i < count) {
      PlaceRow(p, batch, kv_head, first + i, i, rows);
    }
    __syncthreads();

    TileSums<float> sums[kParts];
    float tops[kShare] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    float totals[kShare] = {};  // Of this thread's columns.
    const int64_t end = rows.visible[count - 1].end;
    for (int64_t key = rows.visible[0].begin; key < end; key += kProductTile) {
      const int64_t keys = Least(kProductTile, end - key);
      const int64_t k = batch * p.k.strides[0] + kv_head * p.k.strides[1] + key * p.k.strides[2];
      const auto load_query = [&](int i, int64_t d) {
        return p.op.scale * LoadTerm<float>(p.dtype, p.q.data, rows.q[i] + d);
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
        rows.weights[i][j] = i < count ? Score(p, rows, i, key + j, product) : -INFINITY;
      }
      TENSORD_UNROLL
      for (int i = 0; i < kShare; ++i) {
        float* weights = rows.weights[TileRow(i)];
        // This passes over a NaN, whose weight is NaN all the same.
        float top = tops[i];
        TENSORD_UNROLL
        for (int j = 0; j < kShare; ++j) top = fmaxf(top, weights[TileColumn(j)]);
        top = AcrossRow(top, [](float a, float b) { return fmaxf(a, b); });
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
      const int64_t v = batch * p.v.strides[0] + kv_head * p.v.strides[1] + key * p.v.strides[2];
      TENSORD_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int64_t left = column + part * kProductTile;
        const auto load_weight = [&](int i, int64_t j) { return rows.weights[i][j]; };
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
      const float total = AcrossRow(totals[i], [](float a, float b) { return a + b; });
      const float share = 1 / total;
      const bool zeros = GivesZeros(p.op.masking, total);
      TENSORD_UNROLL
      for (int n = 0; n < kParts * kShare; ++n) {
        const int64_t c = column + n / kShare * kProductTile + TileColumn(n % kShare);
        if (TileRow(i) >= count || c >= p.width) continue;
        StoreSum(p.dtype, p.out, rows.out[TileRow(i)] + c,
                 zeros ? 0 : share * sums[n / kShare].at[i * kShare + n % kShare]);
      }
    }
  }
}

}  // namespace

const void* AttentionKernel() { return Entry<Attend>(); }

}  // namespace tensord::cuda
