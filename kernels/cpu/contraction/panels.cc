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
// Shorter panels end before the processor has seen where they lead.
constexpr int64_t kLeastStreamDepth = 256;
// Of a float or a group of x, and of an element of the bias or the output.
constexpr int64_t kWordBytes = 4;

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
  const void* bias;  // Like out, of elements of four bytes.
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
  const auto* bias = static_cast<const float*>(t.bias);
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

// The two kinds of integer product. A group is the four bytes of x that one lane multiplies.
using Halves = hn::Repartition<int16_t, Ints>;

// Products of int16 and int8 cannot saturate, whatever the weights.
struct Pairs {
  static constexpr int64_t kGroup = 2;

  static HWY_INLINE hn::Vec<Halves> Load(const int8_t* y) {
    return hn::PromoteTo(Halves(), hn::LoadU(hn::Rebind<int8_t, Halves>(), y));
  }
  static HWY_INLINE hn::Vec<Ints> Multiply(hn::Vec<Ints> x, hn::Vec<Halves> y) {
    return hn::WidenMulPairwiseAdd(Ints(), hn::BitCast(Halves(), x), y);
  }
};

// Three instructions for four products, where Pairs takes four.
struct Quads {
  static constexpr int64_t kGroup = 4;
  using Bytes = hn::Repartition<int8_t, Ints>;

  static HWY_INLINE hn::Vec<Bytes> Load(const int8_t* y) { return hn::LoadU(Bytes(), y); }
  static HWY_INLINE hn::Vec<Ints> Multiply(hn::Vec<Ints> x, hn::Vec<Bytes> y) {
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(Halves(), hn::BitCast(hn::RebindToUnsigned<Bytes>(), x), y);
    return hn::WidenMulPairwiseAdd(Ints(), pairs, hn::Set(Halves(), 1));
  }
};

// Without this, GCC makes all the products of a step before it adds any, and spills the sums.
HWY_INLINE void Settle([[maybe_unused]] hn::Vec<Ints>& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(sum.raw));
#endif
}

// Its depth, and the stride of x, are in groups.
template <typename Kind, int kRows, int kPanels>
HWY_NOINLINE void MultiplyIntegerTile(const Tile& t) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const Ints d;
  hn::Vec<Ints> sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const auto* x = static_cast<const std::byte*>(t.x);
  const int64_t x_stride = t.x_stride * kWordBytes;
  const int64_t panel_stride = t.panel_stride;
  const int64_t ahead_step = t.ahead_step;
  const auto* y = reinterpret_cast<const int8_t*>(t.y);
  const std::byte* ahead = t.ahead;
  HWY_UNROLL(2)
  for (const std::byte* end = x + kWordBytes * t.depth; x != end; x += kWordBytes) {
    decltype(Kind::Load(y)) weights[kVectors];
    HWY_UNROLL(12)
    for (int v = 0; v < kVectors; ++v) {
      const int64_t panel = v / kPanelVectors * panel_stride;
      if (v % kPanelVectors == 0) hwy::Prefetch(ahead + panel);
      weights[v] = Kind::Load(y + panel + v % kPanelVectors * Kind::kGroup * kLanes);
    }
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      int32_t group = 0;
      std::memcpy(&group, x + r * x_stride, sizeof(group));
      const auto factors = hn::Set(d, group);
      HWY_UNROLL(12)
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], Kind::Multiply(factors, weights[v]));
        Settle(sums[r][v]);
      }
    }
    y += Kind::kGroup * kPanelColumns;
    ahead += ahead_step;
  }
  auto* out = static_cast<int32_t*>(t.out);
  const int64_t out_stride = t.out_stride;
  const auto* bias = static_cast<const int32_t*>(t.bias);
  HWY_UNROLL(12)
  for (int v = 0; v < kVectors; ++v) {
    const auto added = bias != nullptr ? hn::LoadU(d, bias + v * kLanes) : hn::Zero(d);
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r)
      hn::StoreU(hn::Add(sums[r][v], added), d, out + r * out_stride + v * kLanes);
  }
}

// For one dtype of weights.
struct Tiles {
  using Function = void (*)(const Tile&);

  int64_t row_bytes;  // Of a panel.
  int64_t most_rows;
  // By rows, less one.
  std::array<Function, kTileRows> narrow;
  std::array<Function, kTileRows> wide;
};

template <typename Y, int... kRow>
constexpr Tiles TilesFor(std::integer_sequence<int, kRow...> /*rows*/) {
  if constexpr (std::is_same_v<Y, Pairs> || std::is_same_v<Y, Quads>) {
    // A product needs a register of its own before it is added.
    return {Y::kGroup * kPanelColumns,
            kLanes == 8 ? 5 : kTileRows,
            {MultiplyIntegerTile<Y, kRow + 1, 1>...},
            {MultiplyIntegerTile<Y, kRow + 1, Wide(kRow + 1)>...}};
  } else {
    return {kPanelColumns * sizeof(Y),
            kTileRows,
            {MultiplyFloatTile<Y, kRow + 1, 1>...},
            {MultiplyFloatTile<Y, kRow + 1, Wide(kRow + 1)>...}};
  }
}

template <typename Y>
constexpr Tiles kTiles = TilesFor<Y>(std::make_integer_sequence<int, kTileRows>());

// A tile whose panel has only `columns` that count.
void MultiplyEdge(Tiles::Function multiply, Tile t, int64_t rows, int64_t columns) {
  float bias[kPanelColumns] = {};
  float sums[kTileRows * kPanelColumns] = {};
  if (t.bias != nullptr) t.bias = std::memcpy(bias, t.bias, columns * kWordBytes);
  for (int64_t r = 0; t.addend != nullptr && r < rows; ++r) {
    std::copy_n(t.addend + r * t.addend_stride, columns, sums + r * kPanelColumns);
  }
  if (t.addend != nullptr) t.addend = sums;
  t.addend_stride = kPanelColumns;
  auto* out = static_cast<std::byte*>(std::exchange(t.out, sums));
  const int64_t out_stride = std::exchange(t.out_stride, kPanelColumns);
  multiply(t);
  for (int64_t r = 0; r < rows; ++r) {
    std::memcpy(out + r * out_stride * kWordBytes, sums + r * kPanelColumns, columns * kWordBytes);
  }
}

// `first` is the tile at the corner. `next` is the panel that will be read after the last, or null
// to fetch nothing ahead.
void MultiplyBlock(const Tiles& tiles, const Tile& first, int64_t m, int64_t n,
                   const std::byte* next) {
  // Strips of about one height, since a low one waits on its own sums.
  const int64_t strips = (m + tiles.most_rows - 1) / tiles.most_rows;
  const int64_t low = m / strips;
  const int64_t higher = m % strips;
  const int64_t wide = Wide(higher != 0 ? low + 1 : low);
  const bool widens = wide == Wide(low);
  // Rounded up, to leave no line out.
  const int64_t ahead_step = next != nullptr ? (tiles.row_bytes + strips - 1) / strips : 0;
  Tile t = first;
  t.ahead_step = ahead_step;
  for (int64_t column = 0, panels = 0; column < n; column += panels * kPanelColumns) {
    panels = widens && n - column >= wide * kPanelColumns ? wide : 1;
    const auto& functions = panels > 1 ? tiles.wide : tiles.narrow;
    const bool is_last = column + panels * kPanelColumns >= n;
    const std::byte* following = next == nullptr ? t.y
                                 : is_last       ? next
                                                 : t.y + panels * t.panel_stride;
    if (first.bias != nullptr)
      t.bias = static_cast<const std::byte*>(first.bias) + column * kWordBytes;
    for (int64_t strip = 0, row = 0; strip < strips; ++strip) {
      const int64_t rows = strip < higher ? low + 1 : low;
      t.x = static_cast<const std::byte*>(first.x) + row * t.x_stride * kWordBytes;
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

void MultiplyInDepthBlocks(const PanelProduct& p, bool fetches) {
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
    if (!is_last) next = p.y + (i + depth) * tiles.row_bytes;
    MultiplyBlock(tiles, first, p.m, p.n, fetches ? next : nullptr);
  }
}

void MultiplyFloatPanels(const PanelProduct& p) {
  if (Wide(p.m) == 1 || p.m > kTileRows || p.k < kLeastStreamDepth) {
    MultiplyInDepthBlocks(p, /*fetches=*/true);
  } else {
    // Memory limits so few rows. It is fastest when a few panels are each read from end to end, and
    // the processor is left to fetch ahead.
    const int64_t width = Wide(p.m) * kPanelColumns;
    for (int64_t column = 0; column < p.n; column += width) {
      PanelProduct part = p;
      part.n = std::min(width, p.n - column);
      part.y += column / kPanelColumns * p.panel_stride * static_cast<int64_t>(SizeOf(p.y_dtype));
      part.out += column;
      if (p.bias != nullptr) part.bias += column;
      if (p.addend != nullptr) part.addend += column;
      MultiplyInDepthBlocks(part, /*fetches=*/false);
    }
  }
  if (p.epilogue == Epilogue::kNone || p.epilogue == Epilogue::kRelu) return;
  BestBlockLoops().finish({p.out, p.out_stride, p.m, p.n}, 1, {}, p.epilogue);
}

void MultiplyIntegerPanels(const IntegerPanelProduct& p) {
  const Tiles& tiles = p.x_dtype == DType::kUInt8 ? kTiles<Quads> : kTiles<Pairs>;
  const Tile first = {.depth = p.groups,
                      .x = p.x,
                      .x_stride = p.groups,
                      .y = p.y,
                      .panel_stride = p.groups * tiles.row_bytes,
                      .out = p.out,
                      .out_stride = p.out_stride,
                      .bias = p.bias};
  const int64_t panels = (p.n + kPanelColumns - 1) / kPanelColumns;
  MultiplyBlock(tiles, first, p.m, p.n, first.y + panels * first.panel_stride);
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
