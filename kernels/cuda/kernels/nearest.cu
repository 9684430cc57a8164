#include <cmath>

#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/row_parameters.h"

namespace tensord::cuda {
namespace {

constexpr int kQueries = NearestParameters::kQueriesInBlock;

// A thread scores one row of a tile, whose columns pass through here so that loads are coalesced.
template <typename Real>
struct Stage {
  static constexpr int kColumns = 64 / sizeof(Real);

  Real rows[kBlock][kColumns + 1];  // The odd stride spreads a column over all banks.
  Real queries[kQueries][kColumns];
  Real merits[kQueries][kBlock];
  Real factors[kQueries];
  Real bars[kQueries];
  // For each query, a bit for each row that is not below its bar.
  uint32_t contenders[kQueries][kWarpsInBlock];
};

// Leaves the merits of a tile's rows in the stage. The whole block calls this.
template <typename T, typename Real>
TENSORD_DEVICE void ScoreTile(const NearestParameters& p, Stage<Real>& stage, int64_t first_row,
                              int rows, int64_t first_query, int queries) {
  constexpr int kColumns = Stage<Real>::kColumns;
  const auto own = static_cast<int>(threadIdx.x);
  Real totals[kQueries] = {};
  Real squares = 0;
  TENSORD_NO_UNROLL
  for (int64_t first = 0; first < p.width; first += kColumns) {
    const int64_t column = first + own % kColumns;
    TENSORD_UNROLL
    for (int n = 0; n < kColumns; ++n) {
      const int row = n * (kBlock / kColumns) + own / kColumns;
      Real value = 0;
      if (row < rows && column < p.width) {
        value = ConvertElement<Real>(
            LoadReadOnly(As<T>(p.table) + (first_row + row) * p.width + column));
      }
      stage.rows[row][own % kColumns] = value;
    }
    if (const int q = own / kColumns; q < kQueries) {
      Real value = 0;
      if (q < queries && column < p.width) {
        value = LoadReadOnly(As<Real>(p.queries) + (first_query + q) * p.width + column);
      }
      stage.queries[q][own % kColumns] = value;
    }
    __syncthreads();
    if (own < rows) {
      Real x[kColumns];
      Real part = 0;
      TENSORD_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        x[i] = stage.rows[own][i];
        part = std::fma(x[i], x[i], part);
      }
      squares += part;
      TENSORD_UNROLL
      for (int q = 0; q < kQueries; ++q) {
        if (q >= queries) break;
        part = 0;
        if (p.metric == Metric::kL2) {
          TENSORD_UNROLL
          for (int i = 0; i < kColumns; ++i) {
            const Real difference = x[i] - stage.queries[q][i];
            part = std::fma(-difference, difference, part);
          }
        } else {
          TENSORD_UNROLL
          for (int i = 0; i < kColumns; ++i) part = std::fma(x[i], stage.queries[q][i], part);
        }
        totals[q] += part;
      }
    }
    __syncthreads();
  }
  const Real factor = p.metric == Metric::kCosine ? InverseNorm(squares) : 1;
  TENSORD_UNROLL
  for (int q = 0; q < kQueries; ++q) {
    if (q >= queries) break;
    const Real merit = totals[q] * factor * stage.factors[q];
    stage.merits[q][own] = merit;
    const uint32_t votes = __ballot_sync(~0U, own < rows && !(merit < stage.bars[q]));
    if (own % kWarp == 0) stage.contenders[q][own / kWarp] = votes;
  }
}

// Few rows beat those already listed, so one thread keeps each query's list.
template <typename T>
__global__ void __launch_bounds__(kBlock, 1)
    NearestInShards(const __grid_constant__ NearestParameters p) {
  using Real = std::conditional_t<sizeof(T) == 8, double, float>;
  static_assert(kQueries == kWarpsInBlock);
  if (Skipped(p.guard)) return;
  Stage<Real>& stage = Shared<Stage<Real>>();
  const int64_t groups = (p.count + kQueries - 1) / kQueries;
  const auto q = static_cast<int>(threadIdx.x / kWarp);
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  // Neighbouring blocks share a shard, which most of them then find in the cache.
  for (int64_t item = blockIdx.x; item < groups * p.shards; item += gridDim.x) {
    const int64_t shard = item / groups;
    const int64_t first_query = item % groups * kQueries;
    const auto queries = static_cast<int>(Least(kQueries, p.count - first_query));
    const int64_t query = first_query + Least(q, queries - 1);
    const bool keeps = lane == 0 && q < queries;
    Neighbor* list = p.lists + (query * p.shards + shard) * p.length;
    if (q < queries) {
      for (int64_t i = lane; i < p.length; i += kWarp) list[i] = Neighbor::None();
      Real squares = 0;
      if (p.metric == Metric::kCosine) {
        for (int64_t i = lane; i < p.width; i += kWarp) {
          const Real x = LoadReadOnly(As<Real>(p.queries) + query * p.width + i);
          squares = std::fma(x, x, squares);
        }
        TENSORD_UNROLL
        for (int flip = 1; flip < kWarp; flip *= 2) squares += __shfl_xor_sync(~0U, squares, flip);
      }
      if (keeps) {
        stage.factors[q] = p.metric == Metric::kCosine ? InverseNorm(squares) : 1;
        stage.bars[q] = -INFINITY;
      }
    }
    __syncthreads();

    const int64_t end = Least(p.rows, (shard + 1) * p.shard_rows);
    TENSORD_NO_UNROLL
    for (int64_t first = shard * p.shard_rows; first < end; first += kBlock) {
      ScoreTile<T>(p, stage, first, static_cast<int>(Least(kBlock, end - first)), first_query,
                   queries);
      __syncthreads();
      if (keeps) {
        TENSORD_NO_UNROLL
        for (int warp = 0; warp < kWarpsInBlock; ++warp) {
          for (uint32_t votes = stage.contenders[q][warp]; votes != 0; votes &= votes - 1) {
            const int row = warp * kWarp + __ffs(static_cast<int>(votes)) - 1;
            Offer(list, p.length, Neighbor::Of(p.metric, stage.merits[q][row], first + row),
                  p.exclude + query * p.excluded, p.excluded);
          }
        }
        stage.bars[q] = static_cast<Real>(list[0].merit());
      }
      __syncthreads();
    }
    for (int64_t size = p.length; keeps && size > 1; --size) list[size - 1] = TakeWorst(list, size);
  }
}

// A thread finds one entry of a merged list, by searching for how many before it come from `a`.
__global__ void __launch_bounds__(kBlock, 2)
    MergeNeighbors(const __grid_constant__ MergeNeighborsParameters p) {
  if (Skipped(p.guard)) return;
  const int64_t other = p.single ? 0 : p.length;
  for (int64_t i = ThreadInGrid(); i < p.lists * p.merged_length.value; i += ThreadsInGrid()) {
    const int64_t list = Divide(i, p.merged_length);
    const int64_t place = i - list * p.merged_length.value;
    const Neighbor* a = p.in + list * (p.length + other);
    const Neighbor* b = a + p.length;
    int64_t low = place - Least(place, other);
    for (int64_t high = Least(place, p.length); low < high;) {
      const int64_t middle = (low + high) >> 1;
      if (LoadReadOnly(b + (place - middle - 1)).Beats(LoadReadOnly(a + middle))) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    Neighbor entry = low < p.length ? LoadReadOnly(a + low) : Neighbor::None();
    if (place - low < other) {
      const Neighbor rival = LoadReadOnly(b + (place - low));
      if (rival.Beats(entry)) entry = rival;
    }
    if (p.out != nullptr) {
      Store(p.out + i, entry);
      continue;
    }
    Store(p.ids + i, entry.id);
    if (p.wide) {
      Store(As<double>(p.scores) + i, entry.Score(p.metric));
    } else {
      Store(As<float>(p.scores) + i, static_cast<float>(entry.Score(p.metric)));
    }
  }
}

}  // namespace

const void* NearestInShardsKernel(DType dtype) {
  if (dtype == DType::kFloat64) return Entry<NearestInShards<double>>();
  if (dtype == DType::kFloat16) return Entry<NearestInShards<Float16>>();
  if (dtype == DType::kBFloat16) return Entry<NearestInShards<BFloat16>>();
  return Entry<NearestInShards<float>>();
}

const void* MergeNeighborsKernel() { return Entry<MergeNeighbors>(); }

}  // namespace tensord::cuda
