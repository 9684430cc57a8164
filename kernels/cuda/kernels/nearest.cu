// Nearest's own kernels. A sort picks the best of the keys that they make.
#include <cmath>

#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/row_parameters.h"

namespace tensord::cuda {
namespace {

constexpr int kThreads = NearestParameters::kBlockSize;
constexpr int kWarps = kThreads / kWarp;
// A row passes through shared memory in slabs of this many words.
constexpr int kSlab = 8;
constexpr int kStagedAtOnce = kThreads / kSlab;
constexpr int kRowsByThread = kThreads / kWarp;

template <typename Real>
using Reals = Pack<Real, kWidestWord / sizeof(Real)>;
template <typename Real>
using BitsOf = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

template <typename Real, int kQueries>
struct alignas(kWidestWord) Stage {
  Reals<Real> rows[kThreads][kSlab + 1];  // The odd stride spreads a column over all banks.
  Reals<Real> queries[kQueries][kSlab];
  Real row_factors[kThreads];
  Real query_factors[kQueries];
};

// words[n] = the kLanes elements of vector(n) from column(n) on. Those past its end are zeros.
template <int kLanes, typename W, int kWords, typename Vector, typename Column>
TENSORD_DEVICE void LoadWords(const NearestParameters& p, W (&words)[kWords], Vector vector,
                              Column column) {
  if (p.aligned) {
    TENSORD_UNROLL
    for (int n = 0; n < kWords; ++n) {
      words[n] = W{};
      if (column(n) < p.width)
        words[n] = LoadReadOnly(reinterpret_cast<const W*>(vector(n) + column(n)));
    }
    return;
  }
  TENSORD_UNROLL
  for (int n = 0; n < kWords; ++n) {
    Pack<std::remove_cvref_t<decltype(*vector(n))>, kLanes> pack = {};
    TENSORD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (column(n) + i < p.width) pack.lanes[i] = LoadReadOnly(vector(n) + column(n) + i);
    }
    words[n] = BitCast<W>(pack);
  }
}

// A thread's words of one slab of up to kVectors vectors, on their way to the stage.
template <typename T, typename Real, int kVectors>
struct Slab {
  static constexpr int kLanes = kWidestWord / sizeof(Real);
  static constexpr int kWords = (kVectors + kStagedAtOnce - 1) / kStagedAtOnce;
  using W = Word<kLanes * sizeof(T)>;

  static TENSORD_DEVICE int Vector(int n) {
    return static_cast<int>(threadIdx.x / kSlab) + n * kStagedAtOnce;
  }

  // Vectors past `count` repeat the last.
  TENSORD_DEVICE void Request(const NearestParameters& p, const T* first, int count,
                              int64_t column) {
    LoadWords<kLanes>(
        p, words, [&](int n) { return first + min(Vector(n), count - 1) * p.width; },
        [&](int) { return column + threadIdx.x % kSlab * kLanes; });
  }

  template <int kStride>
  TENSORD_DEVICE void Deliver(Reals<Real> (&to)[kVectors][kStride]) {
    TENSORD_UNROLL
    for (int n = 0; n < kWords; ++n) {
      Reals<Real> reals;
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        reals.lanes[i] = ConvertElement<Real>(BitCast<Pack<T, kLanes>>(words[n]).lanes[i]);
        squares[n] = std::fma(reals.lanes[i], reals.lanes[i], squares[n]);
      }
      if (Vector(n) < kVectors) Store(&to[Vector(n)][threadIdx.x % kSlab], reals);
    }
  }

  TENSORD_DEVICE void DeliverInverseNorms(Real (&to)[kVectors]) {
    TENSORD_UNROLL
    for (int n = 0; n < kWords; ++n) {
      TENSORD_UNROLL
      for (int flip = 1; flip < kSlab; flip *= 2) {
        squares[n] += __shfl_xor_sync(~0U, squares[n], flip);
      }
      if (threadIdx.x % kSlab == 0 && Vector(n) < kVectors) to[Vector(n)] = squares[n];
    }
    __syncthreads();
    if (threadIdx.x < kVectors) to[threadIdx.x] = InverseNorm(to[threadIdx.x]);
  }

  W words[kWords];
  Real squares[kWords] = {};
};

// Each warp has kEach queries, and each of its lanes a few rows.
template <bool kDistance, typename Real, int kEach>
TENSORD_DEVICE void AddSlab(const Stage<Real, kWarps * kEach>& stage,
                            Real (&totals)[kEach][kRowsByThread]) {
  TENSORD_NO_UNROLL
  for (int word = 0; word < kSlab; ++word) {
    Reals<Real> rows[kRowsByThread];
    TENSORD_UNROLL
    for (int r = 0; r < kRowsByThread; ++r) {
      rows[r] = Load(&stage.rows[threadIdx.x % kWarp + r * kWarp][word]);
    }
    TENSORD_UNROLL
    for (int q = 0; q < kEach; ++q) {
      const Reals<Real> query = Load(&stage.queries[threadIdx.x / kWarp * kEach + q][word]);
      TENSORD_UNROLL
      for (size_t i = 0; i < kWidestWord / sizeof(Real); ++i) {
        TENSORD_UNROLL
        for (int r = 0; r < kRowsByThread; ++r) {
          const Real x = kDistance ? rows[r].lanes[i] - query.lanes[i] : rows[r].lanes[i];
          totals[q][r] = std::fma(x, kDistance ? x : query.lanes[i], totals[q][r]);
        }
      }
    }
  }
}

template <typename Real>
TENSORD_DEVICE KeyCode<BitsOf<Real>> CodeFor(Metric metric) {
  constexpr auto kSign = KeyCode<BitsOf<Real>>::kSign;
  return {.real = true, .flip = metric == Metric::kL2 ? kSign : ~kSign};
}

TENSORD_DEVICE void StoreKey(const NearestParameters& p, int64_t at, uint64_t key) {
  if (p.wide_keys) return Store(As<uint64_t>(p.keys) + at, key);
  Store(As<uint32_t>(p.keys) + at, static_cast<uint32_t>(key));
}

// The very last key is for rows that are left out.
template <typename Real>
TENSORD_DEVICE void StoreScore(const NearestParameters& p, int64_t query, int64_t row, Real score) {
  const auto key = CodeFor<Real>(p.metric).Encode(BitCast<BitsOf<Real>>(score));
  StoreKey(p, query * p.rows + row, key + 1 == 0 ? key - 1 : key);
}

// A few threads share a row, and read it and the queries without staging.
template <typename T, int kQueries>
__global__ void __launch_bounds__(kThreads, 4)
    ScoreForFew(const __grid_constant__ NearestParameters p) {
  using Real = std::conditional_t<sizeof(T) == 8, double, float>;
  constexpr int kLanes = kWidestWord / sizeof(Real), kInFlight = 4;
  constexpr int kTeam = kThreads / NearestParameters::kRowsForFew;
  if (Skipped(p.guard)) return;
  const bool distance = p.metric == Metric::kL2;
  TENSORD_NO_UNROLL
  for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int64_t band = Divide(tile, p.groups);
    const int64_t row = band * NearestParameters::kRowsForFew + threadIdx.x / kTeam;
    const int64_t first_query = (tile - band * p.groups.value) * kQueries;
    const T* x = As<T>(p.table) + Least(row, p.rows - 1) * p.width;
    // The products, then the queries' squares, then the row's.
    Real sums[2 * kQueries + 1] = {};
    TENSORD_NO_UNROLL
    for (int64_t first = threadIdx.x % kTeam * kLanes; first < p.width;
         first += kInFlight * kTeam * kLanes) {
      Word<kLanes * sizeof(T)> words[kInFlight];
      LoadWords<kLanes>(
          p, words, [&](int) { return x; }, [&](int n) { return first + n * kTeam * kLanes; });
      TENSORD_UNROLL
      for (int q = 0; q < kQueries; ++q) {
        const Real* query = As<Real>(p.queries) + Least(first_query + q, p.count - 1) * p.width;
        Word<kWidestWord> wanted[kInFlight];
        LoadWords<kLanes>(
            p, wanted, [&](int) { return query; },
            [&](int n) { return first + n * kTeam * kLanes; });
        TENSORD_UNROLL
        for (int i = 0; i < kInFlight * kLanes; ++i) {
          const auto a =
              ConvertElement<Real>(BitCast<Pack<T, kLanes>>(words[i / kLanes]).lanes[i % kLanes]);
          const Real b = BitCast<Reals<Real>>(wanted[i / kLanes]).lanes[i % kLanes];
          sums[q] = distance ? std::fma(a - b, a - b, sums[q]) : std::fma(a, b, sums[q]);
          sums[kQueries + q] = std::fma(b, b, sums[kQueries + q]);
          if (q == 0) sums[2 * kQueries] = std::fma(a, a, sums[2 * kQueries]);
        }
      }
    }
    TENSORD_UNROLL
    for (Real& sum : sums) {
      TENSORD_UNROLL
      for (int flip = 1; flip < kTeam; flip *= 2) sum += __shfl_xor_sync(~0U, sum, flip);
    }
    const auto own = static_cast<int>(threadIdx.x % kTeam);
    Real score = sums[0];
    Real squares = sums[kQueries];
    TENSORD_UNROLL
    for (int q = 1; q < kQueries; ++q) {
      score = q == own ? sums[q] : score;
      squares = q == own ? sums[kQueries + q] : squares;
    }
    if (own >= kQueries || first_query + own >= p.count || row >= p.rows) continue;
    if (p.metric == Metric::kCosine)
      score = score * InverseNorm(sums[2 * kQueries]) * InverseNorm(squares);
    StoreScore(p, first_query + own, row, score);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 3 : 2)
    ScoreForMany(const __grid_constant__ NearestParameters p) {
  using Real = float;
  constexpr int kQueries = NearestParameters::kManyQueries, kEach = kQueries / kWarps;
  constexpr int kColumns = kSlab * kWidestWord / sizeof(Real);
  if (Skipped(p.guard)) return;
  auto& stage = Shared<Stage<Real, kQueries>>();
  const auto own_query = static_cast<int>(threadIdx.x / kWarp) * kEach;
  // Neighbouring blocks share their rows, which most of them then find in the cache.
  TENSORD_NO_UNROLL
  for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    const int64_t band = Divide(tile, p.groups);
    const int64_t first_row = band * kThreads;
    const int64_t first_query = (tile - band * p.groups.value) * kQueries;
    const auto rows = static_cast<int>(Least(kThreads, p.rows - first_row));
    const auto queries = static_cast<int>(Least(kQueries, p.count - first_query));
    Slab<T, Real, kThreads> row_slab;
    Slab<Real, Real, kQueries> query_slab;
    Real totals[kEach][kRowsByThread] = {};
    // Each slab travels while the one before it is added.
    TENSORD_NO_UNROLL
    for (int64_t column = 0;; column += kColumns) {
      if (column < p.width) {
        row_slab.Request(p, As<T>(p.table) + first_row * p.width, rows, column);
        query_slab.Request(p, As<Real>(p.queries) + first_query * p.width, queries, column);
      }
      if (column > 0 && own_query < queries) {
        p.metric == Metric::kL2 ? AddSlab<true>(stage, totals) : AddSlab<false>(stage, totals);
      }
      __syncthreads();
      if (column >= p.width) break;
      row_slab.Deliver(stage.rows);
      query_slab.Deliver(stage.queries);
      __syncthreads();
    }
    if (p.metric == Metric::kCosine) {
      row_slab.DeliverInverseNorms(stage.row_factors);
      query_slab.DeliverInverseNorms(stage.query_factors);
      __syncthreads();
    }
    TENSORD_UNROLL
    for (int n = 0; n < kEach * kRowsByThread; ++n) {
      const int query = own_query + n / kRowsByThread;
      const int row = static_cast<int>(threadIdx.x % kWarp) + n % kRowsByThread * kWarp;
      if (query >= queries || row >= rows) continue;
      Real score = totals[n / kRowsByThread][n % kRowsByThread];
      if (p.metric == Metric::kCosine) {
        score = score * stage.row_factors[row] * stage.query_factors[query];
      }
      StoreScore(p, first_query + query, first_row + row, score);
    }
  }
}

__global__ void __launch_bounds__(kBlock) Exclude(const __grid_constant__ NearestParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t i = ThreadInGrid(); i < p.count * p.excluded; i += ThreadsInGrid()) {
    const int64_t id = LoadReadOnly(p.exclude + i);
    if (id >= 0 && id < p.rows) StoreKey(p, i / p.excluded * p.rows + id, ~uint64_t{0});
  }
}

template <typename Real>
__global__ void __launch_bounds__(kBlock) ListBest(const __grid_constant__ NearestParameters p) {
  if (Skipped(p.guard)) return;
  const bool distance = p.metric == Metric::kL2;
  for (int64_t i = ThreadInGrid(); i < p.count * p.k; i += ThreadsInGrid()) {
    const auto key = static_cast<BitsOf<Real>>(p.wide_keys ? Load(As<uint64_t>(p.best) + i)
                                                           : Load(As<uint32_t>(p.best) + i));
    auto score = BitCast<Real>(CodeFor<Real>(p.metric).Decode(key));
    if (key + 1 == 0) {
      score = distance ? INFINITY : -INFINITY;
      Store(p.ids + i, int64_t{-1});
    }
    Store(As<Real>(p.scores) + i, distance ? std::sqrt(score) : score);
  }
}

template <typename T>
const void* Scorer(int queries) {
  if (queries == NearestParameters::kManyQueries) return Entry<ScoreForMany<T>>();
  return queries == 1 ? Entry<ScoreForFew<T, 1>>()
                      : Entry<ScoreForFew<T, NearestParameters::kFewQueries>>();
}

}  // namespace

const void* ScoreRowsKernel(DType dtype, int queries) {
  if (dtype == DType::kFloat64) return Entry<ScoreForFew<double, NearestParameters::kFewQueries>>();
  if (dtype == DType::kFloat16) return Scorer<Float16>(queries);
  return dtype == DType::kBFloat16 ? Scorer<BFloat16>(queries) : Scorer<float>(queries);
}

const void* ExcludeRowsKernel() { return Entry<Exclude>(); }

const void* ListBestKernel(DType scores) {
  return scores == DType::kFloat32 ? Entry<ListBest<float>>() : Entry<ListBest<double>>();
}

}  // namespace tensord::cuda
