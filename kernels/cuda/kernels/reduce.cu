// GatherReduce's first kernel: reduces the short bags, and the pieces of the long ones.
#include "kernels/cuda/kernels/bags.cuh"

namespace tensord::cuda {
namespace {

// Only the small floats have instances of their own for the first three. kAny asks the parameters.
enum class Mode : uint8_t { kSum, kWeightedSum, kMax, kAny };

template <typename T, int kLanes>
struct Partial {
  Accumulator<T> lanes[kLanes];
  int rows;
  bool bad;  // Some id was.
};

// Reduces one pack of each row that `ids` chooses: at most two pieces' worth.
template <typename T, int kLanes, Mode kMode>
TENSORD_DEVICE Partial<T, kLanes> ReduceRows(const GatherReduceParameters& p, Range ids,
                                             int64_t pack) {
  using A = Accumulator<T>;
  constexpr int kInFlight = 4;
  const bool is_max = kMode == Mode::kAny ? p.reduction == Reduction::kMax : kMode == Mode::kMax;
  const bool weighted = kMode == Mode::kAny ? p.weights != nullptr : kMode == Mode::kWeightedSum;
  const auto* column = As<Pack<T, kLanes>>(p.lookup.table) + pack;
  const auto count = static_cast<int>(ids.end - ids.begin);

  Partial<T, kLanes> result = {};
  TENSORD_UNROLL
  for (int i = 0; i < kLanes; ++i) result.lanes[i] = Identity<A>(is_max);
  int64_t next[kInFlight] = {};
  TENSORD_UNROLL
  for (int n = 0; n < kInFlight; ++n) {
    if (n < count) next[n] = At(p.lookup.ids, ids.begin + n);
  }
  TENSORD_NO_UNROLL
  for (int done = 0; done < count; done += kInFlight) {
    // A row that is left out is zeros, with a weight of zero.
    Pack<T, kLanes> rows[kInFlight] = {};
    T weights[kInFlight] = {};
    bool taken[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const bool wanted = done + n < count && !p.lookup.padding.Matches(next[n]);
      taken[n] = wanted && InTable(p.lookup, next[n]);
      result.bad |= wanted && !taken[n];
      if (!taken[n]) continue;
      ++result.rows;
      rows[n] = LoadReadOnly(column + next[n] * p.packs.value);
      if (weighted) weights[n] = LoadReadOnly(As<T>(p.weights) + ids.begin + done + n);
    }
    // The next ids travel while these rows do.
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int ahead = done + kInFlight + n;
      if (ahead < count) next[n] = At(p.lookup.ids, ids.begin + ahead);
    }
    TENSORD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      // Summing each batch apart keeps the chain of roundings short.
      A batch = is_max ? result.lanes[i] : A{0};
      TENSORD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        const auto x = ConvertElement<A>(rows[n].lanes[i]);
        if (is_max) {
          if (taken[n]) batch = Greatest(batch, x);
        } else if (weighted) {
          batch = MultiplyAdd(x, ConvertElement<A>(weights[n]), batch);
        } else {
          batch = n == 0 ? x : Add(batch, x);
        }
      }
      result.lanes[i] = is_max ? batch : Add(result.lanes[i], batch);
    }
  }
  return result;
}

// The bag that holds an id, if that bag is long; otherwise any bag.
TENSORD_DEVICE int64_t FindLongBag(const GatherReduceParameters& p, int64_t position) {
  if (p.offsets.count == 0) return position / p.bag_length;
  int64_t low = 0;
  for (int64_t high = p.bags; high - low > 1;) {
    const int64_t middle = (low + high) >> 1;
    if (At(p.offsets, middle) <= position) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// The ids of a piece, which are none unless its bag is long. One thread of each piece `records`.
TENSORD_DEVICE Range PieceIds(const GatherReduceParameters& p, int64_t piece, bool records) {
  const int64_t start = piece * p.pieces.length;
  const int64_t bag = FindLongBag(p, start);
  const Range ids = BagIds(p, bag);
  const bool used = ids.end - ids.begin > p.pieces.length && ids.begin <= start && start < ids.end;
  const bool first = used && start - ids.begin < p.pieces.length;
  if (records) Store(p.pieces.bags + piece, first ? bag : int64_t{-1});
  if (!used) return {0, 0};
  return {first ? ids.begin : start, Least(start + p.pieces.length, ids.end)};
}

template <typename T, int kLanes, Mode kMode>
__global__ void __launch_bounds__(kReduceBlock, 1)
    Reduce(const __grid_constant__ GatherReduceParameters p) {
  using A = Accumulator<T>;
  if (Skipped(p.guard)) return;
  const int64_t tasks = (p.pieces.count + p.bags) * p.packs.value;
  TENSORD_NO_UNROLL
  for (int64_t task = ThreadInGrid(); task < tasks; task += ThreadsInGrid()) {
    // Pieces come first, as they take longest.
    const int64_t item = Divide(task, p.packs);
    const int64_t pack = task - item * p.packs.value;
    const bool is_piece = item < p.pieces.count;
    const Range ids = is_piece ? PieceIds(p, item, pack == 0) : BagIds(p, item - p.pieces.count);
    if (is_piece ? ids.begin == ids.end : ids.end - ids.begin > p.pieces.length) continue;

    Partial<T, kLanes> partial = ReduceRows<T, kLanes, kMode>(p, ids, pack);
    if (partial.bad && pack == 0) CheckIds(p.lookup, ids.begin, ids.end, 1, p.guard);
    if (is_piece) {
      if (pack == 0) Store(p.pieces.rows + item, int64_t{partial.rows});
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        Store(As<A>(p.pieces.partials) + task * kLanes + i, partial.lanes[i]);
      }
      continue;
    }
    if ((kMode == Mode::kSum || kMode == Mode::kAny) && p.reduction == Reduction::kMean &&
        partial.rows > 1) {
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) partial.lanes[i] /= static_cast<A>(partial.rows);
    }
    Pack<T, kLanes> y;
    TENSORD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      y.lanes[i] = ConvertElement<T>(partial.rows == 0 ? A{0} : partial.lanes[i]);
    }
    StoreStreaming(As<Pack<T, kLanes>>(p.out) + (task - p.pieces.count * p.packs.value), y);
  }
  CheckOffsets(p.offsets, p.lookup.ids.count, true, p.guard);
}

template <typename T>
constexpr bool kIsTuned = std::is_same_v<Accumulator<T>, float>;

// Integers take two registers for each lane, and so have fewer lanes.
template <typename T>
constexpr int kMostLanes = kIsTuned<T> || sizeof(T) >= 4 ? kWidestWord / sizeof(T) : 4;

template <typename T, int kLanes>
const void* Instance(const GatherReduce& op) {
  if constexpr (!kIsTuned<T>) {
    return Entry<Reduce<T, kLanes, Mode::kAny>>();
  } else if (op.reduction == Reduction::kMax) {
    return Entry<Reduce<T, kLanes, Mode::kMax>>();
  } else {
    return op.has_weights ? Entry<Reduce<T, kLanes, Mode::kWeightedSum>>()
                          : Entry<Reduce<T, kLanes, Mode::kSum>>();
  }
}

}  // namespace

int GatherReduceLanes(DType dtype, size_t word_bytes) {
  return VisitDType(dtype, [&]<typename T>(T) {
    if (word_bytes >= kMostLanes<T> * sizeof(T)) return kMostLanes<T>;
    return kIsTuned<T> && word_bytes == kWidestWord / 2 ? kMostLanes<T> / 2 : 1;
  });
}

const void* GatherReduceKernel(DType dtype, int lanes, const GatherReduce& op) {
  return VisitDType(dtype, [&]<typename T>(T) -> const void* {
    if constexpr (std::is_same_v<T, bool>) {
      return nullptr;
    } else {
      if constexpr (kIsTuned<T>) {
        if (lanes == kMostLanes<T> / 2) return Instance<T, kMostLanes<T> / 2>(op);
      }
      return lanes == 1 ? Instance<T, 1>(op) : Instance<T, kMostLanes<T>>(op);
    }
  });
}

}  // namespace tensord::cuda
