// Scatter. Each way of placing updates applies those that meet in their order.
#include "kernels/cuda/kernels/faults.cuh"
#include "kernels/cuda/kernels/movement_parameters.h"
#include "kernels/graph/primitives/movement.h"

namespace tensord::cuda {
namespace {

using Floats = Pack<float, 4>;

template <typename W>
__global__ void __launch_bounds__(kBlock) Clone(const __grid_constant__ CloneParameters p) {
  constexpr int kInFlight = Tile<W>::kInFlight;
  constexpr int64_t kTile = Tile<W>::kWords;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile + threadIdx.x; first < p.words;
       first += gridDim.x * kTile) {
    W words[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      words[n] = LoadReadOnly(As<W>(p.in) + Least(first + n * kBlock, p.words - 1));
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (first + n * kBlock < p.words) Store(As<W>(p.out) + first + n * kBlock, words[n]);
    }
  }
}

TENSORD_DEVICE int64_t IndexAt(const PlaceParameters& p, int64_t i) {
  return FromStart(At(p.indices, i), p.size);
}

TENSORD_DEVICE int64_t FirstIndexOf(const PlaceParameters& p, int64_t slab) {
  return p.shared ? 0 : slab * p.per_slab.value;
}

__global__ void __launch_bounds__(kBlock) ListPlaces(const __grid_constant__ PlaceParameters p) {
  if (Skipped(p.guard)) return;
  for (int64_t i = ThreadInGrid(); i < p.indices.count; i += ThreadsInGrid()) {
    int64_t place = IndexAt(p, i);
    if (p.width.value == 1) place = (place - Divide(i, p.inner)) * p.inner.value + i;
    if (p.wide_places) {
      Store(As<int64_t>(p.places) + i, place);
    } else {
      Store(As<int32_t>(p.places) + i, static_cast<int32_t>(place));
    }
  }
}

template <typename T>
TENSORD_DEVICE T Updated(Combine combine, T old, T update) {
  if constexpr (std::is_same_v<T, Floats>) {
    TENSORD_UNROLL
    for (int i = 0; i < 4; ++i) old.lanes[i] = Combined(combine, old.lanes[i], update.lanes[i]);
    return old;
  } else {
    return Combined(combine, old, update);
  }
}

template <typename T>
TENSORD_DEVICE void Apply(Combine combine, T* to, T update) {
  Store(to, combine == Combine::kSet ? update : Updated(combine, Load(to), update));
}

template <typename T>
TENSORD_DEVICE void PlaceColumn(const PlaceParameters& p, int64_t thread) {
  const int64_t inner = p.inner.value;
  const int64_t slab = Divide(thread, p.inner);
  const int64_t column = thread - slab * inner;
  const int64_t lanes = p.width.value == 1 ? inner : 1;
  const int64_t first = FirstIndexOf(p, slab) + (lanes == 1 ? 0 : column);
  T* y = As<T>(p.y) + slab * p.size * inner + column;
  const T* updates = As<T>(p.updates) + slab * p.count * inner + column;
  TENSORD_NO_UNROLL
  for (int64_t j = 0; j < p.count; ++j) {
    Apply(p.combine, y + IndexAt(p, first + j * lanes) * inner, LoadReadOnly(updates + j * inner));
  }
}

template <typename T>
TENSORD_DEVICE void PlaceSlab(const PlaceParameters& p, int64_t slab) {
  const uint32_t lane = threadIdx.x % kWarp;
  const int64_t total = p.count * p.inner.value;
  T* y = As<T>(p.y) + slab * p.size * p.inner.value;
  PendingIndex next_index;
  T next_update = {};
  const auto request = [&](int64_t i) {
    if (i >= total) return;
    next_index.Request(p.indices,
                       FirstIndexOf(p, slab) + (p.width.value == 1 ? i : Divide(i, p.inner)));
    next_update = LoadReadOnly(As<T>(p.updates) + slab * total + i);
  };
  request(lane);
  TENSORD_NO_UNROLL
  for (int64_t i = lane; i - lane < total; i += kWarp) {
    const int64_t index = FromStart(next_index.Get(p.indices), p.size);
    const int64_t place = i < total ? (index - Divide(i, p.inner)) * p.inner.value + i : -1;
    const T update = next_update;
    request(i + kWarp);
    // Lanes with the same place take turns. Matching 32 bits is quicker.
    const uint32_t alike = p.size * p.inner.value <= INT32_MAX
                               ? __match_any_sync(~0U, static_cast<int32_t>(place))
                               : __match_any_sync(~0U, place);
    int turn = __popc(alike & ((1U << lane) - 1));
    if (place < 0) turn = -1;
    do {
      if (turn == 0) Apply(p.combine, y + place, update);
      __syncwarp();
    } while (__any_sync(~0U, --turn >= 0) != 0);
  }
}

template <typename T>
TENSORD_DEVICE void PlaceRow(const PlaceParameters& p, int64_t warp) {
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const int64_t width = p.width.value;
  const int64_t row = Divide(warp, p.warps_per_row);
  const int64_t slab = Divide(row, p.per_slab);
  const int64_t wanted = (warp - row * p.warps_per_row.value) * kWarp + lane;
  const int64_t column = Least(wanted, width - 1);
  const auto own = static_cast<int>(row - slab * p.count);
  const auto count = static_cast<int>(p.count);
  const int64_t first = FirstIndexOf(p, slab);
  const T* updates = As<T>(p.updates) + slab * p.count * width + column;
  T value = LoadReadOnly(updates + own * width);
  const int64_t index = IndexAt(p, first + own);
  // The last update of a row sets it, and the first combines them all.
  const bool sets = p.combine == Combine::kSet;
  const int end = sets ? count : own;
  bool yields = false;
  TENSORD_NO_UNROLL
  for (int i = (sets ? own + 1 : 0) + lane; i < end; i += 4 * kWarp) {
    int64_t others[4];
    LoadIndices(p.indices, first, [&](int n) { return min(i + n * kWarp, end - 1); }, others);
    TENSORD_UNROLL
    for (const int64_t other : others) yields |= FromStart(other, p.size) == index;
  }
  if (__any_sync(~0U, yields) != 0) return;
  T* to = As<T>(p.y) + (slab * p.size + index) * width + column;
  if (!sets) value = Updated(p.combine, Load(to), value);
  TENSORD_NO_UNROLL
  for (int i = own + 1; !sets && i < count; i += kWarp) {
    uint32_t same = __ballot_sync(~0U, i + lane < count && IndexAt(p, first + i + lane) == index);
    TENSORD_NO_UNROLL
    for (; same != 0; same &= same - 1) {
      value = Updated(p.combine, value, LoadReadOnly(updates + (i + __ffs(same) - 1) * width));
    }
  }
  if (wanted < width) Store(to, value);
}

template <typename T>
TENSORD_DEVICE void PlaceSorted(const PlaceParameters& p, int64_t thread) {
  const int64_t width = p.width.value;
  const int64_t count = p.per_slab.value;
  const int64_t row = Divide(thread, p.width);
  const int64_t column = thread - row * width;
  const int64_t slab = Divide(row, p.per_slab);
  const int64_t first = FirstIndexOf(p, slab);
  const bool sets = p.combine == Combine::kSet;
  int64_t i = row - slab * count;
  const int64_t rival = sets ? Least(i + 1, count - 1) : i - Least(i, 1);
  const Indices sorted = {.data = p.places, .wide = p.wide_places};
  const int64_t source = LoadReadOnly(p.sources + first + i);
  int64_t places[2];
  LoadIndices(sorted, first, [&](int n) { return n == 0 ? i : rival; }, places);
  if (rival != i && places[1] == places[0]) return;
  const T* updates = As<T>(p.updates) + slab * count * width + column;
  T* to = As<T>(p.y) + slab * p.size * p.inner.value + places[0] * width + column;
  T value = LoadReadOnly(updates + source * width);
  if (!sets) value = Updated(p.combine, Load(to), value);
  TENSORD_NO_UNROLL
  for (++i; !sets && i < count && At(sorted, first + i) == places[0]; ++i) {
    value = Updated(p.combine, value,
                    LoadReadOnly(updates + LoadReadOnly(p.sources + first + i) * width));
  }
  Store(to, value);
}

template <typename T>
__global__ void __launch_bounds__(kBlock, 5) Place(const __grid_constant__ PlaceParameters p) {
  if (Skipped(p.guard)) return;
  TENSORD_NO_UNROLL
  for (int64_t thread = ThreadInGrid(); thread < p.threads; thread += ThreadsInGrid()) {
    switch (p.way) {
      case Placing::kColumns: PlaceColumn<T>(p, thread); break;
      case Placing::kSlabs: PlaceSlab<T>(p, thread / kWarp); break;
      case Placing::kRows: PlaceRow<T>(p, thread / kWarp); break;
      case Placing::kSorted: PlaceSorted<T>(p, thread); break;
    }
  }
}

}  // namespace

const void* CloneKernel(size_t word_bytes) {
  return VisitWord(word_bytes, []<typename W>(W) { return Entry<Clone<W>>(); });
}

const void* ListPlacesKernel() { return Entry<ListPlaces>(); }

const void* PlaceKernel(DType dtype) {
  return VisitDType(dtype, []<typename T>(T) { return Entry<Place<T>>(); });
}

const void* PlacePacksKernel() { return Entry<Place<Floats>>(); }

}  // namespace tensord::cuda
