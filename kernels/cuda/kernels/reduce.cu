// GatherReduce's first kernel: reduces the short bags, and the pieces of the long ones.
#include "kernels/cuda/kernels/bags.cuh"
#include "kernels/cuda/kernels/row_parameters.h"
#include "kernels/graph/primitives/quantized_rows.h"

namespace tensord::cuda {
namespace {

// Only the small floats have instances of their own for the first three; kMax serves a minimum too.
// The others ask the parameters.
enum class Mode : uint8_t { kSum, kWeightedSum, kMax, kAny, kQuantized };

// In place of where a row lies.
constexpr int64_t kNoRow = -1, kZeroRow = -2;

constexpr uint32_t kWholeWarp = ~0U;

template <typename T, int kLanes>
struct Partial {
  Accumulator<T> lanes[kLanes];
  int rows;  // How many were not padding. A plain sum does not count them, and has 1.
};

// The elements of one pack of a quantised row.
template <int kLanes>
TENSORD_DEVICE Pack<float, kLanes> Dequantize(int bits, uint32_t codes, RowScaling row) {
  Pack<float, kLanes> values;
  TENSORD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    const auto code = static_cast<float>(codes >> i * bits & ((1U << bits) - 1));
    values.lanes[i] = std::fma(code, row.scale, row.bias);
  }
  return values;
}

template <int kLanes>
TENSORD_DEVICE uint32_t LoadCodes(int bits, const std::byte* row, int64_t pack) {
  if constexpr (kLanes == 4) {
    return bits == 8 ? LoadReadOnly(As<uint32_t>(row) + pack)
                     : LoadReadOnly(As<uint16_t>(row) + pack);
  } else {
    return bits == 8 ? LoadReadOnly(As<uint8_t>(row) + pack)
                     : LoadReadOnly(As<uint8_t>(row) + (pack >> 1)) >> (pack & 1) * 4;
  }
}

TENSORD_DEVICE RowScaling LoadScaling(const GatherReduceParameters& p, int64_t id) {
  const int bytes = TrailerBytes(p.bits);
  const auto* from = As<uint8_t>(p.lookup.table) + (id + 1) * p.row_bytes - bytes;
  uint64_t trailer = 0;
  TENSORD_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (i < bytes) trailer |= uint64_t{LoadReadOnly(from + i)} << 8 * i;
  }
  return UnpackTrailer(p.bits, trailer);
}

// Adds a batch of rows. One whose place is negative is zeros, with a weight of zero.
template <typename T, int kLanes, typename W, typename A = Accumulator<T>>
TENSORD_DEVICE void Accumulate(bool is_max, bool reversed, bool weighted,
                               const W (&rows)[kRowsInFlight], const A (&weights)[kRowsInFlight],
                               const int64_t (&places)[kRowsInFlight],
                               Partial<T, kLanes>& partial) {
  TENSORD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    // Summing each batch apart keeps the chain of roundings short.
    A batch = is_max ? partial.lanes[i] : A{0};
    TENSORD_UNROLL
    for (int n = 0; n < kRowsInFlight; ++n) {
      const auto x = ConvertElement<A>(BitCast<Pack<T, kLanes>>(rows[n]).lanes[i]);
      if (is_max) {
        // One instruction reverses the order and blanks a missing row: adding -0 keeps any number.
        if constexpr (kIsFloat<A>) {
          batch = Greatest(batch, std::fma(x, reversed ? A{-1} : A{1},
                                           places[n] == kNoRow ? A{-INFINITY} : -A{0}));
        } else if (places[n] != kNoRow) {
          batch = Greatest(batch, reversed ? Reversed(x) : x);
        }
      } else if (weighted) {
        batch = MultiplyAdd(x, weights[n], batch);
      } else {
        batch = n == 0 ? x : Add(batch, x);
      }
    }
    partial.lanes[i] = is_max ? batch : Add(partial.lanes[i], batch);
  }
}

// Reduces one pack of each row that `ids` chooses: at most two pieces' worth. The whole warp calls
// this. Each thread of a group reads and checks one id, and tells the others where its row is.
template <typename T, int kLanes, Mode kMode, int kBatches>
TENSORD_DEVICE Partial<T, kLanes> ReduceRows(const GatherReduceParameters& p, Range ids,
                                             int64_t pack) {
  using A = Accumulator<T>;
  using W = Word<kLanes * sizeof(T)>;
  constexpr bool kQuantized = kMode == Mode::kQuantized;
  constexpr bool kAsks = kMode == Mode::kAny || kQuantized;
  const bool is_max = kAsks ? Compares(p.reduction) : kMode == Mode::kMax;
  const bool weighted = kAsks ? p.weights != nullptr : kMode == Mode::kWeightedSum;
  const bool has_ids = p.lookup.ids.data != nullptr;
  const int group = 1 << p.group_shift;
  const int member = static_cast<int>(threadIdx.x) & (group - 1);
  const auto count = static_cast<int>(ids.end - ids.begin);
  int longest = count;
  TENSORD_NO_UNROLL
  for (int flip = group; flip < kWarp; flip *= 2) {
    const int other = __shfl_xor_sync(kWholeWarp, longest, flip);
    longest = other > longest ? other : longest;
  }

  Partial<T, kLanes> partial = {};
  TENSORD_UNROLL
  for (int i = 0; i < kLanes; ++i) partial.lanes[i] = Identity<A>(is_max);
  [[maybe_unused]] const W* column =
      Computed(As<W>(p.lookup.table) + (kQuantized ? 0 : Least(pack, p.packs - 1)));
  PendingIndex next;
  if (has_ids && member < count) next.Request(p.lookup.ids, ids.begin + member);
  TENSORD_NO_UNROLL
  for (int done = 0; done < longest; done += group) {
    const int64_t position = ids.begin + done + member;
    int64_t own_row = kNoRow;  // In packs, or if quantised in bytes.
    [[maybe_unused]] RowScaling own_scaling;
    A own_weight = 0;
    if (done + member < count) {
      const int64_t id = has_ids ? next.Get(p.lookup.ids) : position;
      if (Chooses(p.lookup, id)) {
        own_row = id * (kQuantized ? p.row_bytes : p.packs);
        if constexpr (kQuantized) own_scaling = LoadScaling(p, id);
        ++partial.rows;
        if (weighted) own_weight = ConvertElement<A>(LoadReadOnly(As<T>(p.weights) + position));
      } else if (!p.lookup.padding.Matches(id)) {
        Raise(p.guard, true, position);
      } else if (p.padding_counts) {
        own_row = kZeroRow;
        ++partial.rows;
      }
    }
    // The next ids travel while these rows do.
    if (has_ids && done + group + member < count) next.Request(p.lookup.ids, position + group);

    const int members = longest - done < group ? longest - done : group;
    TENSORD_NO_UNROLL
    for (int start = 0; start < members; start += kBatches * kRowsInFlight) {
      int64_t places[kBatches][kRowsInFlight];
      W rows[kBatches][kRowsInFlight] = {};
      A weights[kBatches][kRowsInFlight] = {};
      TENSORD_UNROLL
      for (int b = 0; b < kBatches; ++b) {
        const int first = start + b * kRowsInFlight;
        TENSORD_UNROLL
        for (int n = 0; n < kRowsInFlight; ++n) {
          places[b][n] = __shfl_sync(kWholeWarp, own_row, first + n, group);
        }
        if constexpr (kQuantized) {
          uint32_t codes[kRowsInFlight] = {};
          TENSORD_UNROLL
          for (int n = 0; n < kRowsInFlight; ++n) {
            if (places[b][n] < 0) continue;
            codes[n] =
                LoadCodes<kLanes>(p.bits, p.lookup.table + places[b][n], Least(pack, p.packs - 1));
          }
          TENSORD_UNROLL
          for (int n = 0; n < kRowsInFlight; ++n) {
            const auto both =
                __shfl_sync(kWholeWarp, PackTrailer(8, own_scaling), first + n, group);
            rows[b][n] = BitCast<W>(Dequantize<kLanes>(p.bits, codes[n], UnpackTrailer(8, both)));
          }
        } else {
          TENSORD_UNROLL
          for (int n = 0; n < kRowsInFlight; ++n) {
            if (places[b][n] >= 0) rows[b][n] = LoadReadOnly(column + places[b][n]);
          }
        }
        if (weighted) {
          TENSORD_UNROLL
          for (int n = 0; n < kRowsInFlight; ++n) {
            weights[b][n] = __shfl_sync(kWholeWarp, own_weight, first + n, group);
          }
        }
      }
      TENSORD_UNROLL
      for (int b = 0; b < kBatches; ++b) {
        Accumulate(is_max, p.reduction == Reduction::kMin, weighted, rows[b], weights[b], places[b],
                   partial);
      }
    }
  }
  if (p.reduction != Reduction::kSum) {
    TENSORD_NO_UNROLL
    for (int flip = 1; flip < group; flip *= 2) {
      partial.rows += __shfl_xor_sync(kWholeWarp, partial.rows, flip);
    }
  } else {
    partial.rows = 1;
  }
  return partial;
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

template <typename T, int kLanes>
TENSORD_DEVICE void StoreBag(const GatherReduceParameters& p, Reduction reduction, int64_t at,
                             const Partial<T, kLanes>& partial) {
  Pack<T, kLanes> y;
  TENSORD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    y.lanes[i] = ConvertElement<T>(Finished(reduction, partial.lanes[i], partial.rows));
  }
  StoreStreaming(As<Pack<T, kLanes>>(p.out) + at, y);
}

template <typename T, int kLanes, Mode kMode, int kBatches = 1>
__global__ void __launch_bounds__(kReduceBlock, 1)
    Reduce(const __grid_constant__ GatherReduceParameters p) {
  if (Skipped(p.guard)) return;
  const int64_t items = p.pieces.count + p.bags;
  const int64_t threads = (items * p.groups_per_row.value) << p.group_shift;
  TENSORD_NO_UNROLL
  for (int64_t thread = ThreadInGrid(); (thread & -kWarp) < threads; thread += ThreadsInGrid()) {
    // Pieces come first, as they take longest.
    const int64_t item = Divide(thread >> p.group_shift, p.groups_per_row);
    const int64_t pack = thread - ((item * p.groups_per_row.value) << p.group_shift);
    const int64_t bag = item - p.pieces.count;
    Range ids = {0, 0};
    bool stores = false;
    if (bag < 0) {
      ids = PieceIds(p, item, pack == 0);
      stores = ids.begin != ids.end;
    } else if (bag < p.bags) {
      ids = BagIds(p, bag);
      stores = ids.end - ids.begin <= p.pieces.length;
      if (!stores) ids = {0, 0};
    }
    const Partial<T, kLanes> partial = ReduceRows<T, kLanes, kMode, kBatches>(p, ids, pack);
    if (!stores || pack >= p.packs) continue;
    if (bag >= 0) {
      // Tells the compiler what an instance cannot be asked for.
      Reduction reduction = kMode == Mode::kWeightedSum ? Reduction::kSum : p.reduction;
      if (kMode == Mode::kMax && reduction != Reduction::kMin) reduction = Reduction::kMax;
      StoreBag(p, reduction, bag * p.packs + pack, partial);
      continue;
    }
    if (pack == 0) Store(p.pieces.rows + item, int64_t{partial.rows});
    auto* to = As<Accumulator<T>>(p.pieces.partials) + item * p.width + pack * kLanes;
    TENSORD_UNROLL
    for (int i = 0; i < kLanes; ++i) Store(to + i, partial.lanes[i]);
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
  } else if (Compares(op.reduction)) {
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

const void* DeepGatherReduceKernel(DType dtype, int lanes, const GatherReduce& op) {
  return VisitDType(dtype, [&]<typename T>(T) -> const void* {
    if constexpr (kIsTuned<T>) {
      if (lanes == kMostLanes<T> && op.bits == 0 && !op.has_weights) {
        return Compares(op.reduction) ? Entry<Reduce<T, kMostLanes<T>, Mode::kMax, 2>>()
                                      : Entry<Reduce<T, kMostLanes<T>, Mode::kSum, 2>>();
      }
    }
    return GatherReduceKernel(dtype, lanes, op);
  });
}

const void* GatherReduceKernel(DType dtype, int lanes, const GatherReduce& op) {
  if (op.bits != 0) {
    return lanes == 1 ? Entry<Reduce<float, 1, Mode::kQuantized>>()
                      : Entry<Reduce<float, 4, Mode::kQuantized>>();
  }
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
