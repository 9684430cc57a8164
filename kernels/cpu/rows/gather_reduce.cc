// GatherReduce and SegmentReduce. A bag is reduced in blocks, whose results are joined in 64 bits;
// a huge bag is also cut into chunks for the threads. Only the operands' sizes decide the cuts, and
// so the rounding.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/cpu/converter.h"
#include "kernels/cpu/indices.h"
#include "kernels/cpu/rows/row_kernels.h"
#include "kernels/cpu/rows/row_loops.h"

namespace tensord::cpu {
namespace {

// Few enough rows for a plain float32 sum to stay accurate.
constexpr int64_t kBlockIds = 256;
// Wider tables are reduced in tiles of columns, which bounds the scratch memory.
constexpr int64_t kTileColumns = 1024;
// A bag of more chunks than this is huge.
constexpr int64_t kMostChunksInPiece = 8;
constexpr int64_t kChunksAtOnce = 64;

// The operands. Without `lookup.ids.data`, the ids are 0, 1, 2 and so on.
struct Bags {
  Lookup lookup;
  Indices offsets;  // Empty if all bags are equally long.
  const void* weights = nullptr;
};

BagLoop ChooseLoop(const GatherReduce& op, DType dtype, Indices ids) {
  const bool compares = Compares(op.reduction);
  if (op.bits != 0) return BestRowLoops().quantized_bag[op.bits == 4][compares];
  if (dtype == DType::kFloat32 && ids.data == nullptr) return BestRowLoops().adjacent_bag[compares];
  const BagLoops& loops = BestBagLoops();
  if (compares) return loops.max[static_cast<size_t>(dtype)];
  if (dtype == DType::kFloat32 && ids.wide && !op.has_weights) return loops.plain_sum;
  return loops.sum[static_cast<size_t>(dtype)];
}

// The ids of a block of rows that follow one another, and of those to fetch ahead.
Indices CountingIds() {
  static constexpr auto kIds = [] {
    std::array<int32_t, 2 * kBlockIds> ids{};
    std::iota(ids.begin(), ids.end(), 0);
    return ids;
  }();
  return {.data = kIds.data(), .count = std::ssize(kIds)};
}

// Sum is an Accumulator.
template <typename Sum>
class Reducer {
 public:
  Reducer(const Context& context, const GatherReduce& op, const Bags& bags, const View& y)
      : context_(context),
        op_(op),
        dtype_(y.dtype),
        bags_(y.shape[0]),
        width_(y.shape[1]),
        y_(context.data(y)),
        lookup_(bags.lookup),
        offsets_(bags.offsets),
        ids_per_bag_(lookup_.ids.count / bags_),
        weights_(bags.weights),
        loop_(ChooseLoop(op, dtype_, lookup_.ids)),
        grain_(
            context.ItemsPerPiece(std::max(lookup_.ids.data != nullptr ? kLineBytes : 8,
                                           std::min(width_, kTileColumns) * ElementBytes(dtype_)))),
        chunk_ids_(DivideUp(grain_, kBlockIds) * kBlockIds),
        from_sum_(dtype_, kSumType) {}

  // Returns false if an id was bad.
  bool Run() const {
    const int64_t tiles = DivideUp(width_, kTileColumns);
    // A piece begins with a search and with rows that nothing has fetched, so many are made longer.
    const int64_t cost = CostBefore(bags_);
    const int64_t grain =
        grain_ * std::clamp<int64_t>(cost / grain_ / context_.threads() / 8, 1, 4);
    const int64_t pieces = DivideUp(cost, grain);
    absl::Mutex mutex;
    std::vector<int64_t> huge_bags;
    context_.ForEachPiece(tiles * pieces, [&](int64_t index) {
      if (bad_id_) return;
      const int64_t column = index / pieces * kTileColumns;
      const int64_t piece = index % pieces;
      const BagColumns columns = ColumnsAt(column);
      const int64_t limit = (piece + 1) * grain;
      for (int64_t bag = FirstBagFrom(piece * grain); bag < bags_ && CostBefore(bag) < limit;
           ++bag) {
        const int64_t ids = Start(bag + 1) - Start(bag);
        if (ids <= kBlockIds) {
          ReduceShortBag(columns, bag, column);
        } else if (ids <= kMostChunksInPiece * chunk_ids_) {
          ReduceLongBag(columns, bag, column);
        } else if (column == 0) {
          const absl::MutexLock lock(mutex);
          huge_bags.push_back(bag);
        }
      }
    });
    for (const int64_t bag : huge_bags) {
      for (int64_t column = 0; column < width_; column += kTileColumns) {
        if (bad_id_ || context_.stopped()) return !bad_id_;
        ReduceHugeBag(ColumnsAt(column), bag, column);
      }
    }
    return !bad_id_;
  }

 private:
  using Total = std::conditional_t<std::is_floating_point_v<Sum>, double, Sum>;
  static constexpr DType kSumType = kAllDTypes[DTypeIndex<Sum>()];

  bool is_max() const { return Compares(op_.reduction); }

  int64_t Start(int64_t bag) const {
    return offsets_.count != 0 ? offsets_[bag] : bag * ids_per_bag_;
  }

  // In rows read and written, so that pieces are even however uneven or empty the bags are.
  int64_t CostBefore(int64_t bag) const { return Start(bag) + bag; }

  int64_t FirstBagFrom(int64_t cost) const {
    if (offsets_.count == 0) return std::min(bags_, DivideUp(cost, ids_per_bag_ + 1));
    int64_t low = 0;
    for (int64_t high = std::min(bags_, cost); low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (CostBefore(middle) < cost) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  BagColumns ColumnsAt(int64_t column) const {
    const int64_t skipped =
        op_.bits != 0 ? CodeBytes(op_.bits, column) : column * ElementBytes(dtype_);
    BagColumns columns = {.lookup = lookup_,
                          .columns = std::min(kTileColumns, width_ - column),
                          .weights = weights_,
                          .reversed = op_.reduction == Reduction::kMin,
                          .trailer = CodeBytes(op_.bits, width_) - skipped};
    columns.lookup.table += skipped;
    return columns;
  }

  std::byte* Output(int64_t bag, int64_t column) const {
    return y_ + (bag * width_ + column) * ElementBytes(dtype_);
  }

  int64_t Reduce(Sum* sums, const BagColumns& columns, int64_t begin, int64_t end) const {
    if (lookup_.ids.data == nullptr && dtype_ != DType::kFloat32) {
      BagColumns block = columns;
      block.lookup.table = columns.lookup.Row(begin);
      block.lookup.ids = CountingIds();
      return loop_(sums, block, 0, end - begin);
    }
    const int64_t rows = loop_(sums, columns, begin, end);
    if (rows >= 0) return rows;
    bad_id_ = true;
    std::fill_n(sums, columns.columns, Sum{0});
    return 0;
  }

  void ReduceShortBag(const BagColumns& columns, int64_t bag, int64_t column) const {
    alignas(kLineBytes) std::array<Sum, kTileColumns> scratch;
    std::byte* y = Output(bag, column);
    Sum* sums = dtype_ == kSumType ? reinterpret_cast<Sum*>(y) : scratch.data();
    Finish(bag, sums, columns.columns, Reduce(sums, columns, Start(bag), Start(bag + 1)));
    if (dtype_ != kSumType) from_sum_(y, sums, columns.columns);
  }

  void ReduceLongBag(const BagColumns& columns, int64_t bag, int64_t column) const {
    std::array<Total, kTileColumns> totals;
    const int64_t rows = ReduceBlocks(totals.data(), columns, Start(bag), Start(bag + 1));
    Store(bag, column, totals.data(), columns.columns, rows);
  }

  void ReduceHugeBag(const BagColumns& columns, int64_t bag, int64_t column) const {
    const int64_t count = columns.columns;
    const int64_t end = Start(bag + 1);
    std::vector<Total> totals(count, Identity());
    std::vector<Total> partials(kChunksAtOnce * count);
    std::array<int64_t, kChunksAtOnce> partial_rows{};
    int64_t rows = 0;
    for (int64_t first = Start(bag); first < end; first += kChunksAtOnce * chunk_ids_) {
      if (bad_id_ || context_.stopped()) return;
      const int64_t chunks = std::min(kChunksAtOnce, DivideUp(end - first, chunk_ids_));
      context_.ForEachPiece(chunks, [&](int64_t i) {
        const int64_t begin = first + i * chunk_ids_;
        partial_rows[i] =
            ReduceBlocks(&partials[i * count], columns, begin, std::min(end, begin + chunk_ids_));
      });
      for (int64_t i = 0; i < chunks; ++i) {
        Join(totals.data(), &partials[i * count], count);
        rows += partial_rows[i];
      }
    }
    Store(bag, column, totals.data(), count, rows);
  }

  Total Identity() const { return is_max() ? kLowestAccumulator<Total> : Total{0}; }

  int64_t ReduceBlocks(Total* totals, const BagColumns& columns, int64_t begin, int64_t end) const {
    alignas(kLineBytes) std::array<Sum, kTileColumns> block;
    std::fill_n(totals, columns.columns, Identity());
    int64_t rows = 0;
    for (; begin < end; begin += kBlockIds) {
      rows += Reduce(block.data(), columns, begin, std::min(end, begin + kBlockIds));
      Join(totals, block.data(), columns.columns);
    }
    return rows;
  }

  template <typename Part>
  void Join(Total* totals, const Part* part, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) {
      const Total value = part[i];
      if constexpr (std::is_floating_point_v<Total>) {
        if (!is_max()) {
          totals[i] += value;
        } else if (value > totals[i] || std::isnan(value)) {
          totals[i] = value;
        }
      } else {
        const uint64_t sum = static_cast<uint64_t>(totals[i]) + static_cast<uint64_t>(value);
        totals[i] = is_max() ? std::max(totals[i], value) : static_cast<Total>(sum);
      }
    }
  }

  // Turns the sum or the maximum of those `rows` of a bag that are not padding into the result.
  template <typename Value>
  void Finish(int64_t bag, Value* values, int64_t count, int64_t rows) const {
    if (op_.reduction == Reduction::kSum) return;
    const int64_t counted = op_.padding_counts ? Start(bag + 1) - Start(bag) : rows;
    if (!is_max()) return Divide(values, count, counted);
    const bool reversed = op_.reduction == Reduction::kMin;
    const Value zero = reversed ? Reversed(Value{0}) : Value{0};
    if (rows == 0 || counted > rows) {
      for (int64_t i = 0; i < count; ++i) values[i] = values[i] < zero ? zero : values[i];
    }
    for (int64_t i = 0; reversed && i < count; ++i) values[i] = Reversed(values[i]);
  }

  template <typename Value>
  void Divide(Value* values, int64_t count, int64_t rows) const {
    if (rows <= 1) return;
    if (op_.reduction == Reduction::kSqrt) {
      using Real = std::conditional_t<std::is_floating_point_v<Value>, Value, double>;
      const Real root = std::sqrt(static_cast<Real>(rows));
      for (int64_t i = 0; i < count; ++i) {
        values[i] = ConvertElement<Value>(static_cast<Real>(values[i]) / root);
      }
    } else if constexpr (std::is_floating_point_v<Value>) {
      const MathLoops& loops = BestMathLoops();
      (sizeof(Value) == 4 ? loops.float32 : loops.float64).divide(values, count, rows);
    } else {
      for (int64_t i = 0; i < count; ++i) values[i] /= static_cast<Value>(rows);
    }
  }

  void Store(int64_t bag, int64_t column, Total* totals, int64_t count, int64_t rows) const {
    Finish(bag, totals, count, rows);
    Converter(dtype_, kAllDTypes[DTypeIndex<Total>()])(Output(bag, column), totals, count);
  }

  const Context& context_;
  const GatherReduce op_;
  const DType dtype_;
  const int64_t bags_;
  const int64_t width_;
  std::byte* const y_;
  const Lookup lookup_;
  const Indices offsets_;  // Empty when every bag has `ids_per_bag_`.
  const int64_t ids_per_bag_;
  const void* const weights_;
  const BagLoop loop_;
  const int64_t grain_;  // The cost of a piece.
  const int64_t chunk_ids_;
  const Converter from_sum_;
  mutable std::atomic<bool> bad_id_ = false;
};

// Returns false if an id was bad.
bool Reduce(const Context& context, const GatherReduce& op, const Bags& bags, const View& y) {
  return VisitDType(
      y.dtype, [&]<typename T>(T) { return Reducer<Accumulator<T>>(context, op, bags, y).Run(); });
}

}  // namespace

std::optional<Fault> RunGatherReduce(const Context& context, const Step& step,
                                     const GatherReduce& op) {
  Bags bags;
  if (op.has_offsets) {
    if (auto fault = FirstBadOffset(context, step, GatherReduce::kOffsets, true)) return fault;
    bags.offsets = IndicesOf(context, step.inputs[GatherReduce::kOffsets]);
  }
  if (context.stopped()) return std::nullopt;
  if (step.outputs[0].size() != 0) {
    bags.lookup = LookupOf(context, step, op.padding);
    if (op.has_weights) bags.weights = context.data(step.inputs[op.weights_input()]);
    if (Reduce(context, op, bags, step.outputs[0])) return std::nullopt;
  }
  return CheckIds(context, step, op.padding);
}

void RunSegmentReduce(const Context& context, const Step& step, const SegmentReduce& op) {
  const View& x = step.inputs[SegmentReduce::kValues];
  const Bags bags = {.lookup = {.table = context.data(x),
                                .rows = x.shape[0],
                                .row_bytes = x.shape[1] * ElementBytes(x.dtype),
                                .ids = {.count = x.shape[0]}},
                     .offsets = IndicesOf(context, step.inputs[SegmentReduce::kOffsets])};
  Reduce(context, {.reduction = op.reduction}, bags, step.outputs[0]);
}

}  // namespace tensord::cpu
