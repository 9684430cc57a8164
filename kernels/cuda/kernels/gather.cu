#include "kernels/cuda/kernels/faults.cuh"

namespace tensord::cuda {
namespace {

template <typename W, int kInFlight>
__global__ void __launch_bounds__(kBlock, 4)
    Gather(const __grid_constant__ GatherRowsParameters p) {
  constexpr int64_t kTile = int64_t{kBlock} * kInFlight;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile; first < p.words; first += gridDim.x * kTile) {
    const Tile<W, kInFlight> tile(first, p.words, p.width);
    int64_t ids[kInFlight];
    LoadIndices(p.lookup.ids, tile.first_row(), [&](int n) { return tile.RowsAhead(n); }, ids);
    W words[kInFlight] = {};
    bool inside = true;
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      inside &= InTable(p.lookup, ids[n]);
      const bool chosen = Chooses(p.lookup, ids[n]);
      const int64_t row = chosen ? ids[n] : 0;
      const W* from = Computed(As<W>(p.lookup.table) +
                               ((row - tile.RowsAhead(n)) * p.width.value + tile.FromFirstRow(n)));
      if (chosen) words[n] = LoadReadOnly(from);
    }
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      if (tile.Has(n)) StoreStreaming(As<W>(p.out) + first + tile.Place(n), words[n]);
    }
    if (inside) continue;
    TENSORD_NO_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const int64_t row = tile.first_row() + tile.RowsAhead(n);
      CheckIds(p.lookup, row, row + 1, 1, p.guard);
    }
  }
}

// Segments start anywhere, so elements are loaded singly; the cache joins the loads.
template <typename Element, int kLanes, int kInFlight>
__global__ void __launch_bounds__(kBlock, 2) Pad(const __grid_constant__ PadSegmentsParameters p) {
  using W = Pack<Element, kLanes>;
  constexpr int64_t kTile = int64_t{kBlock} * kInFlight;
  if (Skipped(p.guard)) return;
  for (int64_t first = blockIdx.x * kTile; first < p.words; first += gridDim.x * kTile) {
    const Tile<W, kInFlight> tile(first, p.words, p.width);
    int64_t ends[2 * kInFlight];
    LoadIndices(
        p.offsets, tile.first_row(), [&](int n) { return tile.RowsAhead(n / 2) + n % 2; }, ends);
    W words[kInFlight] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kInFlight; ++n) {
      const Range segment = Segment(ends[2 * n], ends[2 * n + 1], p.total);
      const int64_t begin = segment.begin + tile.Column(n) * kLanes;
      const int64_t left = segment.end - begin;
      const int count = left < 0 ? 0 : static_cast<int>(Least(left, kLanes));
      const Element* from = Computed(As<Element>(p.values) + (left < 0 ? 0 : begin));
      TENSORD_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < count) words[n].lanes[i] = LoadReadOnly(from + i);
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

const void* GatherRowsKernel(size_t word_bytes, bool few) {
  return VisitWord(word_bytes, [&]<typename W>(W) {
    return few ? Entry<Gather<W, 1>>() : Entry<Gather<W, Tile<W>::kInFlight>>();
  });
}

const void* PadSegmentsKernel(size_t element_bytes, size_t word_bytes, bool few) {
  return VisitWord(element_bytes, [&]<typename Element>(Element) {
    return VisitWord(word_bytes, [&]<typename W>(W) -> const void* {
      if constexpr (sizeof(Element) <= sizeof(W) && sizeof(Element) <= 8) {
        constexpr size_t kElementBytes = sizeof(Element);
        constexpr int kLanes = sizeof(W) / kElementBytes;
        if constexpr (sizeof(W) == kWidestWord) {
          if (few) return Entry<Pad<Element, kLanes, 1>>();
        }
        return Entry<Pad<Element, kLanes, Tile<W>::kInFlight>>();
      } else {
        return nullptr;
      }
    });
  });
}

const void* CheckIndicesKernel() { return Entry<CheckIndices>(); }

}  // namespace tensord::cuda
