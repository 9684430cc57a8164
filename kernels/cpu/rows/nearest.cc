// Nearest. The table passes once for each block of queries, a tile of rows at a time. Each thread
// keeps the best that it has seen for each query, and their lists are then joined: neighbours have
// a total order, so it does not matter which thread saw which rows.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "kernels/cpu/converter.h"
#include "kernels/cpu/rows/row_kernels.h"
#include "kernels/cpu/rows/row_loops.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kTileRows = RowTile<float>::kMostRows;
// Fewer queries would leave too many lanes of a panel idle.
constexpr int64_t kFewestInPanels = 6;
// Queries that are taken one by one share a pass over the table in blocks of this many.
constexpr int64_t kMostSingly = 8;
constexpr int64_t kMostInPanels = 256;
// A block's queries, and a thread's lists for them, should each fit the second-level cache.
constexpr int64_t kBlockBytes = int64_t{256} << 10;
// Heap operations between two looks at whether the job is stopped.
constexpr int64_t kPatience = 4096;

// The sizes, and where things lie in the scratch memory: the panels, and then each thread's part.
struct Layout {
  explicit Layout(const Step& step) {
    const View& w = step.inputs[Nearest::kTable];
    rows = w.shape[0];
    width = w.shape[1];
    queries = step.outputs[0].shape[0];
    k = step.outputs[0].shape[1];
    const int64_t room = kBlockBytes / int64_t{sizeof(Neighbor)} / k;
    in_panels = w.dtype != DType::kFloat64 && queries >= kFewestInPanels && width <= kRunElements &&
                k <= kBlockBytes / 16;
    if (in_panels) {
      constexpr int64_t kUnit = QueryPanel::kMostLanes;
      const int64_t most = std::min({kMostInPanels, room, kBlockBytes / 4 / (width + 1)});
      block = std::min(std::max(most / kUnit, int64_t{1}), DivideUp(queries, kUnit)) * kUnit;
      panel_bytes = block * width * sizeof(float);
    } else {
      block = std::min(queries, std::clamp<int64_t>(room, 1, kMostSingly));
    }
    if (SizeOf(w.dtype) == 2) tile_bytes = kTileRows * std::min(width, kRunElements) * 4;
    const size_t lists =
        SaturatingMul(SaturatingMul(std::min(block, queries), k), sizeof(Neighbor));
    lane_bytes = SaturatingAdd(lists, tile_bytes + kLineBytes) / kLineBytes * kLineBytes;
  }

  int64_t rows, width, queries, k;
  bool in_panels;
  int64_t block;
  size_t panel_bytes = 0;
  size_t tile_bytes = 0;  // For half floats, widened.
  size_t lane_bytes;
};

template <typename Real>
class Search : Layout {
 public:
  Search(const Context& context, const Step& step, Metric metric)
      : Layout(step),
        context_(context),
        step_(step),
        metric_(metric),
        table_(step.inputs[Nearest::kTable]),
        queries_(reinterpret_cast<const Real*>(context.data(step.inputs[Nearest::kQueries]))),
        exclude_(reinterpret_cast<const int64_t*>(context.data(step.inputs[Nearest::kExclude]))),
        excluded_(step.inputs[Nearest::kExclude].shape[1]),
        widen_(step.outputs[0].dtype, table_.dtype) {
    if constexpr (sizeof(Real) == 4) {
      merits_ = loops_.float32;
    } else {
      merits_ = loops_.float64;
    }
  }

  void Run() {
    for (first_ = 0; first_ < queries && !context_.stopped(); first_ += block) {
      count_ = std::min(block, queries - first_);
      Prepare();
      // A row costs the reading of it, or the arithmetic of several queries.
      const int64_t row_cost = (width + 8) * DivideUp(count_, in_panels ? 32 : 2);
      const int64_t grain = DivideUp(context_.ItemsPerPiece(row_cost), kTileRows) * kTileRows;
      context_.ForEachPieceInLane(DivideUp(rows, grain), [&](int64_t piece, int lane) {
        Scan(piece * grain, std::min(rows, (piece + 1) * grain), lane);
      });
      if (context_.stopped()) return;
      context_.ForEachRange(count_, context_.ItemsPerPiece(k * kLineBytes),
                            [&](int64_t begin, int64_t end) {
                              for (int64_t q = begin; q < end; ++q) Finish(q);
                            });
    }
  }

 private:
  std::byte* LaneScratch(int lane) const {
    return context_.scratch + panel_bytes + lane * lane_bytes;
  }
  Neighbor* List(int lane, int64_t q) const {
    return reinterpret_cast<Neighbor*>(LaneScratch(lane) + tile_bytes) + q * k;
  }
  const Real* Query(int64_t q) const { return queries_ + (first_ + q) * width; }

  void Prepare() {
    for (int lane = 0; lane < context_.threads(); ++lane) {
      context_.ForEachRange(count_ * k, 16 * kPatience, [&](int64_t begin, int64_t end) {
        std::fill(List(lane, 0) + begin, List(lane, 0) + end, Neighbor::None());
      });
    }
    factors_.fill(1);
    for (int64_t q = 0; metric_ == Metric::kCosine && q < count_; ++q) {
      double squares = 0;
      for (int64_t column = 0; column < width && !StoppedAt(column); column += kRunElements) {
        const int64_t columns = std::min(kRunElements, width - column);
        merits_(&squares, {Query(q) + column, 0, 1, columns}, nullptr, false);
      }
      factors_[q] = static_cast<Real>(InverseNorm(squares));
    }
    if (!in_panels) return;
    auto* panels = reinterpret_cast<Real*>(context_.scratch);
    const int64_t lanes = loops_.panel_lanes;
    for (int64_t q = 0; q < DivideUp(count_, lanes) * lanes; ++q) {
      Real* to = panels + q / lanes * lanes * width + q % lanes;
      for (int64_t i = 0; i < width; ++i) to[i * lanes] = q < count_ ? Query(q)[i] : 0;
    }
  }

  bool StoppedAt(int64_t column) const { return column != 0 && context_.stopped(); }

  RowTile<Real> TileAt(int64_t row, int64_t count, int64_t column, int lane) const {
    const int64_t columns = std::min(kRunElements, width - column);
    const int64_t element = ElementBytes(table_.dtype);
    const std::byte* from = context_.data(table_) + (row * width + column) * element;
    if (element == sizeof(Real))
      return {reinterpret_cast<const Real*>(from), width, count, columns};
    auto* wide = reinterpret_cast<Real*>(LaneScratch(lane));
    if (columns == width) {
      widen_(wide, from, count * width);
    } else {
      for (int64_t r = 0; r < count; ++r) {
        widen_(wide + r * columns, from + r * width * element, columns);
      }
    }
    return {wide, columns, count, columns};
  }

  // Returns the merit that a row now needs.
  Real Consider(int lane, int64_t q, Real merit, int64_t row) const {
    Neighbor* list = List(lane, q);
    Offer(list, k, Neighbor::Of(metric_, merit, row), exclude_ + (first_ + q) * excluded_,
          excluded_);
    return static_cast<Real>(list[0].merit());
  }

  void Scan(int64_t begin, int64_t end, int lane) const {
    std::array<Real, kMostInPanels> bars;
    bars.fill(std::numeric_limits<Real>::infinity());
    for (int64_t q = 0; q < count_; ++q) bars[q] = static_cast<Real>(List(lane, q)[0].merit());
    for (int64_t row = begin; row < end; row += kTileRows) {
      const int64_t count = std::min(kTileRows, end - row);
      if constexpr (sizeof(Real) == 4) {
        if (in_panels) {
          ScanInPanels(row, count, lane, bars.data());
          continue;
        }
      }
      ScanSingly(row, count, lane, bars.data());
    }
  }

  using Totals = std::array<double, kTileRows>;

  std::array<Real, kTileRows> RowFactors(const Totals& squares) const {
    std::array<Real, kTileRows> factors;
    factors.fill(1);
    for (int64_t r = 0; metric_ == Metric::kCosine && r < kTileRows; ++r) {
      factors[r] = InverseNorm(static_cast<Real>(squares[r]));
    }
    return factors;
  }

  void ScanSingly(int64_t row, int64_t count, int lane, Real* bars) const {
    Totals squares{};
    std::array<Totals, kMostSingly> totals;
    std::fill_n(totals.begin(), count_, squares);
    for (int64_t column = 0; column < width && !StoppedAt(column); column += kRunElements) {
      const RowTile<Real> tile = TileAt(row, count, column, lane);
      if (metric_ == Metric::kCosine) merits_(squares.data(), tile, nullptr, false);
      for (int64_t q = 0; q < count_; ++q) {
        merits_(totals[q].data(), tile, Query(q) + column, metric_ == Metric::kL2);
      }
    }
    const std::array<Real, kTileRows> row_factors = RowFactors(squares);
    for (int64_t q = 0; q < count_; ++q) {
      for (int64_t r = 0; r < count; ++r) {
        const Real merit = static_cast<Real>(totals[q][r]) * row_factors[r] * factors_[q];
        if (!(merit < bars[q])) bars[q] = Consider(lane, q, merit, row + r);
      }
    }
  }

  void ScanInPanels(int64_t row, int64_t count, int lane, float* bars) const {
    const RowTile<float> tile = TileAt(row, count, 0, lane);
    Totals squares{};
    if (metric_ == Metric::kCosine) merits_(squares.data(), tile, nullptr, false);
    const std::array<float, kTileRows> row_factors = RowFactors(squares);
    const int64_t lanes = loops_.panel_lanes;
    alignas(kLineBytes) std::array<float, kTileRows * QueryPanel::kMostLanes> merits;
    std::array<uint32_t, kTileRows> hits;
    for (int64_t first = 0; first < count_; first += lanes) {
      const QueryPanel panel = {reinterpret_cast<const float*>(context_.scratch) + first * width,
                                &factors_[first], bars + first};
      uint64_t contenders = loops_.panel(merits.data(), hits.data(), tile, row_factors.data(),
                                         panel, metric_ == Metric::kL2);
      for (; contenders != 0; contenders &= contenders - 1) {
        const int r = std::countr_zero(contenders);
        for (uint32_t left = hits[r]; left != 0; left &= left - 1) {
          const int64_t q = first + std::countr_zero(left);
          const float merit = merits[r * lanes + q - first];
          if (q < count_ && !(merit < bars[q])) bars[q] = Consider(lane, q, merit, row + r);
        }
      }
    }
  }

  void Finish(int64_t q) const {
    Neighbor* best = List(0, q);
    const auto gives_up = [&](int64_t i) { return (i + 1) % kPatience == 0 && context_.stopped(); };
    for (int lane = 1; lane < context_.threads(); ++lane) {
      for (int64_t i = 0; i < k; ++i) {
        if (gives_up(i)) return;
        Offer(best, k, List(lane, q)[i], nullptr, 0);
      }
    }
    auto* scores = reinterpret_cast<Real*>(context_.data(step_.outputs[Nearest::kScores]));
    auto* ids = reinterpret_cast<int64_t*>(context_.data(step_.outputs[Nearest::kRowIds]));
    for (int64_t i = k - 1; i >= 0 && !gives_up(i); --i) {
      const Neighbor worst = TakeWorst(best, i + 1);
      scores[(first_ + q) * k + i] = static_cast<Real>(worst.Score(metric_));
      ids[(first_ + q) * k + i] = worst.id;
    }
  }

  const Context& context_;
  const Step& step_;
  const Metric metric_;
  const View& table_;
  const Real* const queries_;
  const int64_t* const exclude_;
  const int64_t excluded_;  // For each query.
  const Converter widen_;
  const NearestLoops& loops_ = BestNearestLoops();
  MeritLoop<Real> merits_;

  // The block of queries at hand, within which `q` counts.
  int64_t first_ = 0;
  int64_t count_ = 0;
  std::array<Real, kMostInPanels> factors_;
};

}  // namespace

size_t NearestScratch(const Step& step, const Nearest& /*op*/, int threads) {
  const Layout layout(step);
  return SaturatingAdd(layout.panel_bytes, SaturatingMul(layout.lane_bytes, threads));
}

void RunNearest(const Context& context, const Step& step, const Nearest& op) {
  if (step.outputs[0].dtype == DType::kFloat64) {
    Search<double>(context, step, op.metric).Run();
  } else {
    Search<float>(context, step, op.metric).Run();
  }
}

}  // namespace tensord::cpu
