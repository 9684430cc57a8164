// Elements become unsigned items, which Highway's quicksort orders. That sort is not stable, so an
// item holds the position below the key; where only values are wanted, the key alone does.
#include "kernels/cpu/reduction/sort.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <vector>

#include "hwy/contrib/sort/vqsort.h"
#include "kernels/cpu/reduction/tiling.h"

namespace tensord::cpu {
namespace {

// One thread sorts a row up to this long; a longer one is cut into chunks.
constexpr int64_t kLongestAlone = int64_t{1} << 17;
constexpr int64_t kChunk = int64_t{1} << 16;
// Up to this k, a long row is narrowed down to the best of each chunk.
constexpr int64_t kFewBest = kChunk / 16;
constexpr int64_t kMostBuckets = 2048;
constexpr int64_t kSamplesPerBucket = 16;

template <typename Item>
auto* ForHighway(Item* items) {
  if constexpr (sizeof(Item) == 16) {
    return reinterpret_cast<hwy::uint128_t*>(items);
  } else {
    return items;
  }
}

template <typename Item>
void SortItems(Item* items, int64_t count) {
  hwy::VQSort(ForHighway(items), count, hwy::SortAscending());
}

// Moves the k least to the front, in any order.
template <typename Item>
void KeepLeast(Item* items, int64_t count, int64_t k) {
  constexpr int64_t kSortedAtOnce = 64;
  if (count <= kSortedAtOnce) return SortItems(items, count);
  if (k < count) hwy::VQSelect(ForHighway(items), count, k, hwy::SortAscending());
}

// As KeyLoops::partition.
template <typename Item>
int64_t Partition(const KeyLoops& loops, const Item* from, int64_t count, Item pivot, Item* to) {
  if constexpr (sizeof(Item) == 4) {
    return loops.partition(from, count, pivot, to);
  } else if constexpr (sizeof(Item) == 8) {
    return loops.partition_wide(from, count, pivot, to);
  } else {
    return PartitionOneByOne(from, count, pivot, to);
  }
}

// Whether any of these floats is a zero or a NaN.
template <typename Bits>
bool HasSharedKeys(const Bits* x, int64_t count) {
  Bits signs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Bits magnitude = x[i] << 1 >> 1;
    signs |= (magnitude - 1) | (KeyCode<Bits>::kInfinity - magnitude);
  }
  return static_cast<std::make_signed_t<Bits>>(signs) < 0;
}

// Which way a step goes, and where its scratch memory lies.
struct SortPlan {
  SortPlan(const Step& step, int threads)
      : rows(step.inputs[0].shape[0]),
        length(step.inputs[0].shape[1]),
        k(step.outputs[0].shape[1]),
        chunks(DivideUp(length, kChunk)),
        buckets(std::clamp<int64_t>(std::bit_ceil<uint64_t>(chunks), 8, kMostBuckets)) {
    const bool packed = step.outputs.size() > 1;
    const int64_t item_bytes = (packed ? 2 : 1) * ElementBytes(step.inputs[0].dtype);
    const auto lined = [](int64_t bytes) { return DivideUp(bytes, kLineBytes) * kLineBytes; };
    if (length > kLongestAlone) way = packed && k <= kFewBest ? kByChunks : kByBuckets;
    // A lane holds items, then keys.
    const int64_t held = way == kAlone ? length : kChunk;
    if (packed || way == kByBuckets) lane_bytes = lined(held * (item_bytes + sizeof(uint32_t)));
    bytes = second = lane_bytes * threads;
    if (way == kByChunks) bytes += rows * chunks * k * item_bytes;
    if (way == kByBuckets) {
      third = second + (packed ? 2 : 1) * length * item_bytes;
      bytes = third + chunks * (buckets + 1) * sizeof(int32_t);
    }
  }

  enum Way : uint8_t { kAlone, kByChunks, kByBuckets };

  int64_t rows;
  int64_t length;
  int64_t k;
  int64_t chunks;
  int64_t buckets;
  Way way = kAlone;
  int64_t lane_bytes = 0;
  // Offsets of the parts after the lanes.
  int64_t second = 0;
  int64_t third = 0;
  int64_t bytes = 0;
};

template <typename Bits, typename Item>
class Sorter {
 public:
  Sorter(const Context& context, const Step& step, const SortRows& op)
      : context_(context),
        plan_(step, context.threads()),
        code_(KeyCode<Bits>::For(step.inputs[0].dtype, op)),
        x_(Elements<Bits>(context, step.inputs[0])),
        values_(Elements<Bits>(context, step.outputs[0])),
        positions_(kPacked ? Elements<int64_t>(context, step.outputs[1]) : nullptr) {}

  void Run() const {
    if (plan_.way == SortPlan::kAlone) return SortAlone();
    if constexpr (kPacked) {
      if (plan_.way == SortPlan::kByChunks) return SelectByChunks();
    }
    for (int64_t row = 0; row < plan_.rows && !context_.stopped(); ++row) SortByBuckets(row);
  }

 private:
  static constexpr bool kPacked = sizeof(Item) > sizeof(Bits);
  static constexpr int kPositionBits = 8 * (sizeof(Item) - sizeof(Bits));

  const Bits* Row(int64_t row) const { return x_ + row * plan_.length; }

  template <typename T>
  T* Scratch(int64_t offset) const {
    return reinterpret_cast<T*>(context_.scratch + offset);
  }

  // Of x[first] onwards. Returns whether RestoreSharedKeys will be needed.
  bool MakeItems(const Bits* x, int64_t first, int64_t count, Item* items) const {
    if constexpr (sizeof(Item) == 4) return loops_.encode(code_, x + first, count, items);
    bool lossy = false;
    for (int64_t i = 0; i < count; ++i) {
      const Bits key = code_.Encode(x[first + i]);
      items[i] = Item{key} << kPositionBits;
      if constexpr (kPacked) {
        items[i] |= static_cast<Bits>(first + i);
      } else {
        lossy |= code_.Decode(key) != x[first + i];
      }
    }
    return lossy;
  }

  // Writes sorted items as the results from `place` on. Bare keys lie there already.
  void Write(const Item* items, int64_t count, int64_t row, int64_t place) const {
    Bits* values = values_ + row * plan_.k + place;
    if constexpr (sizeof(Item) == 4) return loops_.decode(code_, values, count);
    const KeyCode<Bits> code = code_;
    for (int64_t i = 0; i < count; ++i) {
      const Item item = items[i];
      const auto key = static_cast<Bits>(item >> kPositionBits);
      values[i] = code.Decode(key);
      if constexpr (kPacked) {
        const auto position = static_cast<int64_t>(static_cast<Bits>(item));
        positions_[row * plan_.k + place + i] = position;
        if (code.IsShared(key)) values[i] = Row(row)[position];
      }
    }
  }

  // Gives the zeros and the NaNs of a sorted row their own bits, in the order in which they came.
  void RestoreSharedKeys(int64_t row) const {
    Bits* values = values_ + row * plan_.length;
    const auto first_with = [&](Bits key) {
      return std::partition_point(values, values + plan_.length,
                                  [&](Bits value) { return code_.Encode(value) < key; });
    };
    const Bits zero_key = code_.Encode(0);
    Bits* zeros = first_with(zero_key);
    Bits* nans = first_with(code_.Encode(~Bits{0}));
    // They are rare, so whole blocks are passed over by a test that vectorises.
    constexpr int64_t kBlock = 256;
    const Bits* x = Row(row);
    for (int64_t first = 0; first < plan_.length; first += kBlock) {
      if (first % kChunk == 0 && context_.stopped()) return;
      const int64_t end = std::min(plan_.length, first + kBlock);
      if (!HasSharedKeys(x + first, end - first)) continue;
      for (int64_t i = first; i < end; ++i) {
        const Bits key = code_.Encode(x[i]);
        if (code_.IsShared(key)) *(key == zero_key ? zeros : nans)++ = x[i];
      }
    }
  }

  // Leaves the k best of `count` elements from `first` at the start of the lane's memory.
  Item* SelectBest(const Bits* x, int64_t first, int64_t count, int lane) const {
    Item* items = Scratch<Item>(lane * plan_.lane_bytes);
    if constexpr (sizeof(Bits) == 4) {
      // Of the minima of many groups, the kth least bounds the kth least key, and closely.
      const int64_t groups = DivideUp(2 * plan_.k, kKeyGroupUnit) * kKeyGroupUnit;
      if (count >= 3 * groups) {
        auto* keys = reinterpret_cast<uint32_t*>(items + count);
        auto* minima = reinterpret_cast<uint32_t*>(items);
        const int64_t grouped = count - count % groups;
        loops_.encode_with_minima(code_, x + first, grouped, keys, groups, minima);
        loops_.encode(code_, x + first + grouped, count - grouped, keys + grouped);
        KeepLeast(minima, groups, plan_.k);
        const uint32_t bound = *std::max_element(minima, minima + plan_.k);
        const int64_t found = loops_.pack_up_to(keys, count, bound, first, items);
        KeepLeast(items, found, plan_.k);
        return items;
      }
    }
    MakeItems(x, first, count, items);
    if (plan_.k < count) KeepLeast(items, count, plan_.k);
    return items;
  }

  void Finish(Item* best, int64_t row) const {
    if (!std::is_sorted(best, best + plan_.k)) SortItems(best, plan_.k);
    Write(best, plan_.k, row, 0);
  }

  void SortAlone() const {
    const int64_t grain = context_.ItemsPerPiece((plan_.length + 4 * plan_.k) * sizeof(Bits));
    context_.ForEachPieceInLane(DivideUp(plan_.rows, grain), [&](int64_t piece, int lane) {
      const int64_t end = std::min(plan_.rows, (piece + 1) * grain);
      for (int64_t row = piece * grain; row < end; ++row) {
        if constexpr (kPacked) {
          Finish(SelectBest(Row(row), 0, plan_.length, lane), row);
        } else {
          Item* keys = values_ + row * plan_.length;
          const bool lossy = MakeItems(Row(row), 0, plan_.length, keys);
          Finish(keys, row);
          if (lossy) RestoreSharedKeys(row);
        }
      }
    });
  }

  void SelectByChunks() const {
    const int64_t k = plan_.k;
    Item* candidates = Scratch<Item>(plan_.second);
    context_.ForEachPieceInLane(plan_.rows * plan_.chunks, [&](int64_t piece, int lane) {
      const int64_t first = piece % plan_.chunks * kChunk;
      const int64_t count = std::min(kChunk, plan_.length - first);
      const Item* best = SelectBest(Row(piece / plan_.chunks), first, count, lane);
      std::copy_n(best, std::min(k, count), candidates + piece * k);
    });
    if (context_.stopped()) return;
    const int64_t count = (plan_.chunks - 1) * k + std::min(k, (plan_.length - 1) % kChunk + 1);
    context_.ForEachPiece(plan_.rows, [&](int64_t row) {
      Item* items = candidates + row * plan_.chunks * k;
      KeepLeast(items, count, k);
      Finish(items, row);
    });
  }

  // Sorted; every kSamplesPerBucket-th of them is a bound between two buckets.
  std::vector<Item> Sample(const Bits* x) const {
    std::vector<Item> sample(plan_.buckets * kSamplesPerBucket);
    const int64_t gap = plan_.length / std::ssize(sample);
    for (size_t i = 0; i < sample.size(); ++i) {
      // Uneven steps, so that a period in the data does not deceive it.
      const auto jitter = static_cast<int64_t>((i * 0x9e3779b97f4a7c15 >> 32) % gap);
      MakeItems(x, i * gap + jitter, 1, &sample[i]);
    }
    SortItems(sample.data(), std::ssize(sample));
    return sample;
  }

  // Leaves a chunk's items in `staged` by bucket, and in `cuts` where each bucket begins. Halving
  // again and again within the cache is faster than sending each item straight to its bucket.
  // Returns as MakeItems does.
  bool GroupChunk(const Bits* x, int64_t chunk, const std::vector<Item>& sample, Item* staged,
                  Item* spare, int32_t* cuts) const {
    const int64_t buckets = plan_.buckets;
    const int64_t count = std::min(kChunk, plan_.length - chunk * kChunk);
    Item* from = staged;
    Item* to = spare;
    if (std::countr_zero(static_cast<uint64_t>(buckets)) % 2 == 1) std::swap(from, to);
    const bool lossy = MakeItems(x, chunk * kChunk, count, from);
    cuts[0] = 0;
    cuts[buckets] = static_cast<int32_t>(count);
    for (int64_t half = buckets / 2; half > 0; half /= 2) {
      for (int64_t middle = half; middle < buckets; middle += 2 * half) {
        const int32_t begin = cuts[middle - half];
        cuts[middle] = begin + Partition(loops_, from + begin, cuts[middle + half] - begin,
                                         sample[middle * kSamplesPerBucket], to + begin);
      }
      std::swap(from, to);
    }
    return lossy;
  }

  // A sample sort: groups each chunk by bucket, then collects and sorts those buckets that begin
  // before k.
  void SortByBuckets(int64_t row) const {
    const int64_t buckets = plan_.buckets;
    Item* staged = Scratch<Item>(plan_.second);
    Item* sorted = staged + plan_.length;
    if constexpr (!kPacked) sorted = values_ + row * plan_.length;
    const auto cuts_of = [&](int64_t chunk) {
      return Scratch<int32_t>(plan_.third) + chunk * (buckets + 1);
    };

    const std::vector<Item> sample = Sample(Row(row));
    std::atomic<bool> lossy = false;
    context_.ForEachPieceInLane(plan_.chunks, [&](int64_t chunk, int lane) {
      Item* spare = Scratch<Item>(lane * plan_.lane_bytes);
      if (GroupChunk(Row(row), chunk, sample, staged + chunk * kChunk, spare, cuts_of(chunk))) {
        lossy = true;
      }
    });
    if (context_.stopped()) return;

    context_.ForEachPiece(buckets, [&](int64_t bucket) {
      int64_t begin = 0;
      for (int64_t chunk = 0; chunk < plan_.chunks; ++chunk) begin += cuts_of(chunk)[bucket];
      if (begin >= plan_.k) return;
      Item* end = sorted + begin;
      for (int64_t chunk = 0; chunk < plan_.chunks; ++chunk) {
        const Item* items = staged + chunk * kChunk;
        end = std::copy(items + cuts_of(chunk)[bucket], items + cuts_of(chunk)[bucket + 1], end);
      }
      SortItems(sorted + begin, end - sorted - begin);
      Write(sorted + begin, std::min(plan_.k, end - sorted) - begin, row, begin);
    });
    if (lossy && !context_.stopped()) RestoreSharedKeys(row);
  }

  const Context& context_;
  const KeyLoops& loops_ = BestKeyLoops();
  const SortPlan plan_;
  const KeyCode<Bits> code_;
  const Bits* const x_;
  Bits* const values_;
  int64_t* const positions_;
};

}  // namespace

void RunSort(const Context& context, const Step& step, const SortRows& op) {
  const bool packed = step.outputs.size() > 1;
  if (SizeOf(step.inputs[0].dtype) == 4) {
    if (packed) return Sorter<uint32_t, uint64_t>(context, step, op).Run();
    return Sorter<uint32_t, uint32_t>(context, step, op).Run();
  }
  if (packed) return Sorter<uint64_t, __uint128_t>(context, step, op).Run();
  Sorter<uint64_t, uint64_t>(context, step, op).Run();
}

size_t SortScratch(const Step& step, const SortRows& /*op*/, int threads) {
  return SortPlan(step, threads).bytes;
}

}  // namespace tensord::cpu
