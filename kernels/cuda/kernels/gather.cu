#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {
namespace {

template <typename W>
__global__ void __launch_bounds__(kBlock) Gather(const __grid_constant__ GatherRowsParameters p) {
  constexpr int kInFlight = Tile<W>::kInFlight;
  constexpr int64_t kTile = Tile<W>::kWords;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile; first < p.words; first += gridDim.x * kTile) {
    const Tile<W> tile(first, p.words, p.width);
    int64_t ids[kInFlight] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (tile.Has(n)) ids[n] = At(p.lookup.ids, tile.Row(n));
    }
    W words[kInFlight] = {};
    bool bad = false;
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const bool wanted = tile.Has(n) && !p.lookup.padding.Matches(ids[n]);
      const bool inside = InTable(p.lookup, ids[n]);
      bad |= wanted && !inside;
      if (wanted && inside) {
        words[n] = LoadReadOnly(As<W>(p.lookup.table) + (ids[n] * p.width.value + tile.Column(n)));
      }
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (tile.Has(n)) StoreStreaming(As<W>(p.out) + first + tile.Place(n), words[n]);
    }
    if (!bad) continue;
    for (int n = 0; n < kInFlight && tile.Has(n); ++n) {
      CheckIds(p.lookup, tile.Row(n), tile.Row(n) + 1, 1, p.guard);
    }
  }
}

// Segments start anywhere, so elements are loaded singly; the cache joins the loads.
template <typename Element, int kLanes>
__global__ void __launch_bounds__(kBlock) Pad(const __grid_constant__ PadSegmentsParameters p) {
  using W = Pack<Element, kLanes>;
  constexpr int kInFlight = Tile<W>::kInFlight;
  constexpr int64_t kTile = Tile<W>::kWords;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile; first < p.words; first += gridDim.x * kTile) {
    const Tile<W> tile(first, p.words, p.width);
    Range segments[kInFlight];
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      segments[n] = Segment(p.offsets, tile.Has(n) ? tile.Row(n) : 0, p.total);
    }
    W words[kInFlight] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t begin = segments[n].begin + tile.Column(n) * kLanes;
      const int64_t left = segments[n].end - begin;
      const int count = left < 0 ? 0 : static_cast<int>(Least(left, kLanes));
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < count) words[n].lanes[i] = LoadReadOnly(As<Element>(p.values) + begin + i);
      }
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (tile.Has(n)) Store(As<W>(p.out) + first + tile.Place(n), words[n]);
    }
  }
  CheckOffsets(p.offsets, p.total, false, p.guard);
}

__global__ void __launch_bounds__(kBlock)
    CheckIndices(const __grid_constant__ CheckIndicesParameters p) {
  if (Skipped(p.guard)) return;
  CheckOffsets(p.offsets, p.total, p.exact_end, p.guard);
  CheckIds(p.lookup, ThreadInGrid(), p.lookup.ids.count, ThreadsInGrid(), p.guard);
}

}  // namespace

const void* GatherRowsKernel(size_t word_bytes) {
  return VisitWord(word_bytes, []<typename W>(W) { return Entry<Gather<W>>(); });
}

const void* PadSegmentsKernel(size_t element_bytes, size_t word_bytes) {
  return VisitWord(element_bytes, [&]<typename Element>(Element) {
    return VisitWord(word_bytes, []<typename W>(W) -> const void* {
      if constexpr (sizeof(Element) <= sizeof(W) && sizeof(Element) <= 8) {
        return Entry<Pad<Element, sizeof(W) / sizeof(Element)>>();
      } else {
        return nullptr;
      }
    });
  });
}

const void* CheckIndicesKernel() { return Entry<CheckIndices>(); }

}  // namespace tensord::cuda
