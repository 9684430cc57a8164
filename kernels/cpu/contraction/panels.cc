// A tile of a few rows by a few panels adds up in registers. Each panel meets all the rows before
// the next one does, and meanwhile those tiles fetch the next, each a share of it, so that weights
// come from memory at an even pace.
#include "kernels/cpu/contraction/panels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/contraction/block_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/panels.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelColumns>;
using Ints = hn::Rebind<int32_t, Floats>;
constexpr int kLanes = hn::MaxLanes(Floats());
constexpr int kPanelVectors = kPanelColumns / kLanes;
// The registers that hold sums.
constexpr int kSums = kLanes == 16 ? 24 : 12;
constexpr int kTileRows = std::clamp(kSums / kPanelVectors, 1, 6);
// Rows of this length, and a panel, fit the first cache.
constexpr int64_t kDepth = 512;

// How many panels a tile of this many rows takes.
constexpr int Wide(int64_t rows) {
  const auto fit = static_cast<int>(kSums / (rows * kPanelVectors));
  return fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
}

// Strides of x and out are in elements, and those of y in bytes.
struct Tile {
  int64_t depth;
  const void* x;
  int64_t x_stride;
  const std::byte* y;
  int64_t panel_stride;
  const std::byte* ahead;
  int64_t ahead_step;
  void* out;
  int64_t out_stride;
  const float* bias;
  const float* addend;
  int64_t addend_stride;
  bool relu;
};

template <typename Y>
HWY_INLINE hn::Vec<Floats> LoadWeights(const Y* from) {
  if constexpr (std::is_same_v<Y, float>) {
    return hn::LoadU(Floats(), from);
  } else {
    return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<Y, Floats>(), from));
  }
}

template <typename Y, int kRows, int kPanels>
HWY_NOINLINE void MultiplyFloatTile(const Tile& t) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const Floats d;
  hn::Vec<Floats> sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const auto* x = static_cast<const float*>(t.x);
  const int64_t x_stride = t.x_stride;
  const int64_t panel_stride = t.panel_stride;
  const int64_t ahead_step = t.ahead_step;
  const std::byte* y = t.y;
  const std::byte* ahead = t.ahead;
  HWY_UNROLL(2)
  for (const float* end = x + t.depth; x != end; ++x) {
    hn::Vec<Floats> weights[kVectors];
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) {
      const int64_t panel = v / kPanelVectors * panel_stride;
      if (v % kPanelVectors == 0) hwy::Prefetch(ahead + panel);
      weights[v] = LoadWeights(reinterpret_cast<const Y*>(y + panel) + v % kPanelVectors * kLanes);
    }
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(d, x[r * x_stride]);
      HWY_UNROLL(12)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, weights[v], sums[r][v]);
    }
    y += kPanelColumns * sizeof(Y);
    ahead += ahead_step;
  }
  auto* out = static_cast<float*>(t.out);
  const int64_t out_stride = t.out_stride;
  const float* bias = t.bias;
  const float* addend = t.addend;
  const int64_t addend_stride = t.addend_stride;
  const bool relu = t.relu;
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) {
      auto sum = sums[r][v];
      if (bias != nullptr) sum = hn::Add(sum, hn::LoadU(d, bias + v * kLanes));
      if (addend != nullptr) {
        sum = hn::Add(sum, hn::LoadU(d, addend + r * addend_stride + v * kLanes));
      }
      // NaN passes through.
      if (relu) sum = hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(d)), sum);
      hn::StoreU(sum, d, out + r * out_stride + v * kLanes);
    }
  }
}

// Its depth is in pairs. Products of int16 and int8 cannot saturate, unlike those of two bytes.
template <int kRows, int kPanels>
HWY_NOINLINE void MultiplyIntegerTile(const Tile& t) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const Ints d;
  const hn::Repartition<int16_t, Ints> halves;
  const hn::Rebind<int8_t, decltype(halves)> bytes;
  hn::Vec<Ints> sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const auto* x = static_cast<const int16_t*>(t.x);
  const int64_t x_stride = t.x_stride;
  const int64_t panel_stride = t.panel_stride;
  const int64_t ahead_step = t.ahead_step;
  const auto* y = reinterpret_cast<const int8_t*>(t.y);
  const std::byte* ahead = t.ahead;
  for (const int16_t* end = x + 2 * t.depth; x != end; x += 2) {
    hn::Vec<decltype(halves)> weights[kVectors];
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) {
      const int64_t panel = v / kPanelVectors * panel_stride;
      if (v % kPanelVectors == 0) hwy::Prefetch(ahead + panel);
      weights[v] =
          hn::PromoteTo(halves, hn::LoadU(bytes, y + panel + v % kPanelVectors * 2 * kLanes));
    }
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      int32_t pair = 0;
      std::memcpy(&pair, x + r * x_stride, sizeof(pair));
      const auto factors = hn::BitCast(halves, hn::Set(d, pair));
      HWY_UNROLL(12)
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], hn::WidenMulPairwiseAdd(d, factors, weights[v]));
      }
    }
    y += 2 * kPanelColumns;
    ahead += ahead_step;
  }
  auto* out = static_cast<int32_t*>(t.out);
  const int64_t out_stride = t.out_stride;
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d, out + r * out_stride + v * kLanes);
  }
}

// For one dtype of weights.
struct Tiles {
  using Function = void (*)(const Tile&);

  int64_t row_bytes;  // Of a panel.
  int64_t x_bytes;    // Of an element.
  int64_t most_rows;
  // By rows, less one.
  std::array<Function, kTileRows> narrow;
  std::array<Function, kTileRows> wide;
};

template <typename Y, int... kRow>
constexpr Tiles TilesFor(std::integer_sequence<int, kRow...> /*rows*/) {
  if constexpr (std::is_same_v<Y, int8_t>) {
    // A product needs a register of its own before it is added.
    return {2 * kPanelColumns,
            sizeof(int16_t),
            kLanes == 8 ? 5 : kTileRows,
            {MultiplyIntegerTile<kRow + 1, 1>...},
            {MultiplyIntegerTile<kRow + 1, Wide(kRow + 1)>...}};
  } else {
    return {kPanelColumns * sizeof(Y),
            sizeof(float),
            kTileRows,
            {MultiplyFloatTile<Y, kRow + 1, 1>...},
            {MultiplyFloatTile<Y, kRow + 1, Wide(kRow + 1)>...}};
  }
}

template <typename Y>
constexpr Tiles kTiles = TilesFor<Y>(std::make_integer_sequence<int, kTileRows>());

// A tile whose panel has only `columns` that count.
void MultiplyEdge(Tiles::Function multiply, Tile t, int64_t rows, int64_t columns) {
  constexpr int64_t kBytes = sizeof(float);
  float bias[kPanelColumns] = {};
  float sums[kTileRows * kPanelColumns] = {};
  if (t.bias != nullptr) t.bias = std::copy_n(t.bias, columns, bias) - columns;
  for (int64_t r = 0; t.addend != nullptr && r < rows; ++r) {
    std::copy_n(t.addend + r * t.addend_stride, columns, sums + r * kPanelColumns);
  }
  if (t.addend != nullptr) t.addend = sums;
  t.addend_stride = kPanelColumns;
  auto* out = static_cast<std::byte*>(std::exchange(t.out, sums));
  const int64_t out_stride = std::exchange(t.out_stride, kPanelColumns);
  multiply(t);
  for (int64_t r = 0; r < rows; ++r) {
    std::memcpy(out + r * out_stride * kBytes, sums + r * kPanelColumns, columns * kBytes);
  }
}

// `first` is the tile at the corner. `next` is the panel that will be read after the last.
void MultiplyBlock(const Tiles& tiles, const Tile& first, int64_t m, int64_t n,
                   const std::byte* next) {
  // Strips of about one height, since a low one waits on its own sums.
  const int64_t strips = (m + tiles.most_rows - 1) / tiles.most_rows;
  const int64_t low = m / strips;
  const int64_t higher = m % strips;
  const int64_t wide = Wide(higher != 0 ? low + 1 : low);
  const bool widens = wide == Wide(low);
  // Rounded up, to leave no line out.
  const int64_t ahead_step = (tiles.row_bytes + strips - 1) / strips;
  Tile t = first;
  t.ahead_step = ahead_step;
  for (int64_t column = 0, panels = 0; column < n; column += panels * kPanelColumns) {
    panels = widens && n - column >= wide * kPanelColumns ? wide : 1;
    const auto& functions = panels > 1 ? tiles.wide : tiles.narrow;
    const bool is_last = column + panels * kPanelColumns >= n;
    const std::byte* following = is_last ? next : t.y + panels * t.panel_stride;
    if (first.bias != nullptr) t.bias = first.bias + column;
    for (int64_t strip = 0, row = 0; strip < strips; ++strip) {
      const int64_t rows = strip < higher ? low + 1 : low;
      t.x = static_cast<const std::byte*>(first.x) + row * t.x_stride * tiles.x_bytes;
      t.out = static_cast<float*>(first.out) + row * t.out_stride + column;
      if (first.addend != nullptr) t.addend = first.addend + row * t.addend_stride + column;
      t.ahead = following + std::min(strip * ahead_step, tiles.row_bytes - ahead_step) * t.depth;
      if (n - column >= kPanelColumns) {
        functions[rows - 1](t);
      } else {
        MultiplyEdge(functions[rows - 1], t, rows, n - column);
      }
      row += rows;
    }
    t.y += panels * t.panel_stride;
  }
}

void MultiplyFloatPanels(const PanelProduct& p) {
  const Tiles& tiles = p.y_dtype == DType::kFloat32   ? kTiles<float>
                       : p.y_dtype == DType::kFloat16 ? kTiles<hwy::float16_t>
                                                      : kTiles<hwy::bfloat16_t>;
  const int64_t panel_stride = p.panel_stride * (tiles.row_bytes / kPanelColumns);
  // The order of a sum depends on k alone, so a row's result does not depend on its neighbours.
  const int64_t blocks = (p.k + kDepth - 1) / kDepth;
  const int64_t depth = (p.k + blocks - 1) / blocks;
  for (int64_t i = 0; i < p.k; i += depth) {
    const bool is_first = i == 0;
    const bool is_last = i + depth >= p.k;
    const Tile first = {.depth = std::min(depth, p.k - i),
                        .x = p.x + i,
                        .x_stride = p.x_stride,
                        .y = p.y + i * tiles.row_bytes,
                        .panel_stride = panel_stride,
                        .out = p.out,
                        .out_stride = p.out_stride,
                        .bias = is_first ? p.bias : nullptr,
                        .addend = is_first ? p.addend : p.out,
                        .addend_stride = is_first ? p.addend_stride : p.out_stride,
                        .relu = is_last && p.epilogue == Epilogue::kRelu};
    // The thread's next block is likely to be the neighbour.
    const int64_t beyond = (p.n + kPanelColumns - 1) / kPanelColumns * panel_stride;
    const std::byte* next = p.next != nullptr ? p.next : p.y + beyond;
    MultiplyBlock(tiles, first, p.m, p.n, is_last ? next : p.y + (i + depth) * tiles.row_bytes);
  }
  if (p.epilogue == Epilogue::kNone || p.epilogue == Epilogue::kRelu) return;
  BestBlockLoops().finish({p.out, p.out_stride, p.m, p.n}, 1, {}, p.epilogue);
}

void MultiplyIntegerPanels(const IntegerPanelProduct& p) {
  const Tile first = {.depth = p.pairs,
                      .x = p.x,
                      .x_stride = 2 * p.pairs,
                      .y = reinterpret_cast<const std::byte*>(p.y),
                      .panel_stride = p.pairs * kTiles<int8_t>.row_bytes,
                      .out = p.out,
                      .out_stride = p.out_stride};
  const int64_t panels = (p.n + kPanelColumns - 1) / kPanelColumns;
  MultiplyBlock(kTiles<int8_t>, first, p.m, p.n, first.y + panels * first.panel_stride);
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(MultiplyFloatPanels);
HWY_EXPORT(MultiplyIntegerPanels);

void MultiplyPanels(const PanelProduct& product) {
  HWY_DYNAMIC_DISPATCH(MultiplyFloatPanels)(product);
}

void MultiplyPanels(const IntegerPanelProduct& product) {
  HWY_DYNAMIC_DISPATCH(MultiplyIntegerPanels)(product);
}

}  // namespace tensord::cpu
#endif
