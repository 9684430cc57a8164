// Elements become unsigned items, which Highway's quicksort orders. That sort is not stable, so an
// item holds the position below the key; where only values are wanted, the key alone does.
#include "kernels/cpu/reduction/sort.h"

#include <algorithm>
#include <array>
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

// Cuts the range of items into buckets of about equal size, by a sample.
template <typename Item>
class Splitters {
 public:
  static constexpr int64_t kMostBuckets = 1024;
  static constexpr int64_t kSamplesPerBucket = 16;

  explicit Splitters(std::vector<Item> sample) {
    SortItems(sample.data(), std::ssize(sample));
    for (size_t i = kSamplesPerBucket; i < sample.size(); i += kSamplesPerBucket) {
      bounds_.push_back(sample[i]);
    }
    lowest_ = bounds_.front();
    highest_ = bounds_.back();
    while (Bin(highest_) >= 32 * bounds_.size()) ++shift_;
    bounds_.push_back(~Item{0});
    first_in_bin_.resize(Bin(highest_) + 1);
    uint16_t bucket = 0;
    for (size_t bin = 0; bin < first_in_bin_.size(); ++bin) {
      while (Bin(bounds_[bucket]) < bin) ++bucket;
      first_in_bin_[bin] = bucket;
    }
  }

  // A table leaves so few bounds to compare with that a search is rare.
  void Classify(const Item* items, int64_t count, uint16_t* buckets) const {
    const Item* bounds = bounds_.data();
    for (int64_t i = 0; i < count; ++i) {
      const Item item = items[i];
      size_t bucket = first_in_bin_[Bin(std::min(std::max(item, lowest_), highest_))];
      bucket += bounds[bucket] < item ? 1 : 0;
      if (bounds[bucket] < item) [[unlikely]] {
        bucket = std::lower_bound(bounds + bucket, bounds + bounds_.size(), item) - bounds;
      }
      buckets[i] = static_cast<uint16_t>(bucket);
    }
  }

 private:
  Item Bin(Item item) const { return (item - lowest_) >> shift_; }

  std::vector<Item> bounds_;  // The highest item of each bucket.
  std::vector<uint16_t> first_in_bin_;
  Item lowest_ = 0;
  Item highest_ = 0;
  int shift_ = 0;
};

// Which way a step goes, and where its scratch memory lies.
struct SortPlan {
  SortPlan(const Step& step, int threads)
      : rows(step.inputs[0].shape[0]),
        length(step.inputs[0].shape[1]),
        k(step.outputs[0].shape[1]),
        chunks(DivideUp(length, kChunk)),
        buckets(std::clamp<int64_t>(length / (kChunk / 2), 8, Splitters<uint32_t>::kMostBuckets)) {
    const bool packed = step.outputs.size() > 1;
    const int64_t item_bytes = packed ? 2 * ElementBytes(step.inputs[0].dtype) : 0;
    const auto lined = [](int64_t bytes) { return DivideUp(bytes, kLineBytes) * kLineBytes; };
    if (length > kLongestAlone) way = packed && k <= kFewBest ? kByChunks : kByBuckets;
    if (way == kByBuckets) {
      second = lined(length * item_bytes);
      third = second + lined(chunks * buckets * sizeof(int64_t));
      bytes = third + length * sizeof(uint16_t);
      return;
    }
    // Items, then keys.
    const int64_t held = way == kAlone ? length : kChunk;
    lane_bytes = packed ? lined(held * (item_bytes + sizeof(uint32_t))) : 0;
    second = lane_bytes * threads;
    bytes = second + (way == kByChunks ? rows * chunks * k * item_bytes : 0);
  }

  enum Way : uint8_t { kAlone, kByChunks, kByBuckets };

  int64_t rows;
  int64_t length;
  int64_t k;
  int64_t chunks;
  int64_t buckets;
  Way way = kAlone;
  int64_t lane_bytes = 0;
  // Offsets of the parts after the first.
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
  static constexpr int64_t kBatch = 1024;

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
    for (int64_t i = 0; i < plan_.length && (i % kChunk != 0 || !context_.stopped()); ++i) {
      const Bits key = code_.Encode(Row(row)[i]);
      if (code_.IsShared(key)) *(key == zero_key ? zeros : nans)++ = Row(row)[i];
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

  Splitters<Item> Sample(const Bits* x) const {
    std::vector<Item> sample(plan_.buckets * Splitters<Item>::kSamplesPerBucket);
    const int64_t gap = plan_.length / std::ssize(sample);
    for (size_t i = 0; i < sample.size(); ++i) {
      // Uneven steps, so that a period in the data does not deceive it.
      const auto jitter = static_cast<int64_t>((i * 0x9e3779b97f4a7c15 >> 32) % gap);
      MakeItems(x, i * gap + jitter, 1, &sample[i]);
    }
    return Splitters<Item>(std::move(sample));
  }

  // Calls visit(chunk, first, count, items) for all of x, by batches. Returns as MakeItems does.
  bool ForEachBatch(const Bits* x,
                    absl::FunctionRef<void(int64_t, int64_t, int64_t, const Item*)> visit) const {
    std::atomic<bool> lossy = false;
    context_.ForEachPiece(plan_.chunks, [&](int64_t chunk) {
      std::array<Item, kBatch> items;
      const int64_t end = std::min(plan_.length, (chunk + 1) * kChunk);
      for (int64_t first = chunk * kChunk; first < end; first += kBatch) {
        const int64_t count = std::min(kBatch, end - first);
        if (MakeItems(x, first, count, items.data())) lossy.store(true, std::memory_order_relaxed);
        visit(chunk, first, count, items.data());
      }
    });
    return lossy;
  }

  // A sample sort: counts the items of each chunk by bucket, moves them there, and sorts those
  // buckets that begin before k.
  void SortByBuckets(int64_t row) const {
    const int64_t buckets = plan_.buckets;
    Item* sorted = Scratch<Item>(0);
    if constexpr (!kPacked) sorted = values_ + row * plan_.length;
    auto* places = Scratch<int64_t>(plan_.second);  // [chunks, buckets].
    auto* bucket_of = Scratch<uint16_t>(plan_.third);

    const Splitters<Item> splitters = Sample(Row(row));
    const bool lossy =
        ForEachBatch(Row(row), [&](int64_t chunk, int64_t first, int64_t count, const Item* items) {
          int64_t* counts = places + chunk * buckets;
          if (first == chunk * kChunk) std::fill_n(counts, buckets, 0);
          splitters.Classify(items, count, bucket_of + first);
          for (int64_t i = 0; i < count; ++i) ++counts[bucket_of[first + i]];
        });
    if (context_.stopped()) return;

    std::vector<int64_t> starts(buckets + 1);
    for (int64_t chunk = 0; chunk < plan_.chunks; ++chunk) {
      for (int64_t i = 0; i < buckets; ++i) {
        starts[i + 1] += std::exchange(places[chunk * buckets + i], starts[i + 1]);
      }
    }
    for (int64_t i = 0; i < buckets; ++i) starts[i + 1] += starts[i];

    ForEachBatch(Row(row), [&](int64_t chunk, int64_t first, int64_t count, const Item* items) {
      int64_t* next = places + chunk * buckets;
      for (int64_t i = 0; first == chunk * kChunk && i < buckets; ++i) next[i] += starts[i];
      const uint16_t* ids = bucket_of + first;
      for (int64_t i = 0; i < count; ++i) sorted[next[ids[i]]++] = items[i];
    });
    if (context_.stopped()) return;

    context_.ForEachPiece(buckets, [&](int64_t bucket) {
      const int64_t begin = starts[bucket];
      if (begin >= plan_.k) return;
      SortItems(sorted + begin, starts[bucket + 1] - begin);
      Write(sorted + begin, std::min(plan_.k, starts[bucket + 1]) - begin, row, begin);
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
