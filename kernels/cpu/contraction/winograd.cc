// Winograd's F(2x2, 3x3): a tile of 2 by 2 results takes 16 multiplications for each channel, not
// 36, and those of all channels, filters and tiles make 16 matrix products. Its constants are 1 and
// 1/2, so it rounds about as a direct sum does, which the forms with larger tiles do not.
#include <atomic>

#include "kernels/cpu/contraction/convolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/winograd.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"

// A tile's 16 terms lie in as many planes, `plane` apart. Each loop works in whole vectors, and so
// may read and write kMostLanes tiles past the end of a row.
HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE void SpreadWeights(Vector a, Vector b, Vector c, Vector* four) {
  const Vector half = hn::Set(Floats(), 0.5F);
  four[0] = a;
  four[1] = hn::Mul(hn::Add(hn::Add(a, c), b), half);
  four[2] = hn::Mul(hn::Sub(hn::Add(a, c), b), half);
  four[3] = c;
}

// `taps` has a row for each of the nine.
void TransformWeights(const float* taps, int64_t stride, int64_t count, float* to, int64_t plane) {
  const Floats d;
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector rows[3][4];
    HWY_UNROLL(3)
    for (int r = 0; r < 3; ++r) {
      const float* from = taps + 3 * r * stride + i;
      SpreadWeights(hn::LoadU(d, from), hn::LoadU(d, from + stride),
                    hn::LoadU(d, from + 2 * stride), rows[r]);
    }
    HWY_UNROLL(4)
    for (int c = 0; c < 4; ++c) {
      Vector column[4];
      SpreadWeights(rows[0][c], rows[1][c], rows[2][c], column);
      HWY_UNROLL(4)
      for (int r = 0; r < 4; ++r) hn::StoreU(column[r], d, to + (4 * r + c) * plane + i);
    }
  }
}

// A row of `band` holds its even elements and then its odd ones, `phase` of each.
void TransformImage(const float* band, int64_t phase, int64_t down, int64_t across, float* to,
                    int64_t plane) {
  const Floats d;
  for (int64_t row = 0; row < down; ++row, band += 4 * phase, to += across) {
    for (int64_t i = 0; i < across; i += kLanes) {
      Vector rows[4][4];
      HWY_UNROLL(4)
      for (int r = 0; r < 4; ++r) {
        const float* even = band + 2 * r * phase + i;
        const Vector second = hn::LoadU(d, even + phase);
        const Vector third = hn::LoadU(d, even + 1);
        rows[r][0] = hn::Sub(hn::LoadU(d, even), third);
        rows[r][1] = hn::Add(second, third);
        rows[r][2] = hn::Sub(third, second);
        rows[r][3] = hn::Sub(second, hn::LoadU(d, even + phase + 1));
      }
      HWY_UNROLL(4)
      for (int c = 0; c < 4; ++c) {
        hn::StoreU(hn::Sub(rows[0][c], rows[2][c]), d, to + c * plane + i);
        hn::StoreU(hn::Add(rows[1][c], rows[2][c]), d, to + (4 + c) * plane + i);
        hn::StoreU(hn::Sub(rows[2][c], rows[1][c]), d, to + (8 + c) * plane + i);
        hn::StoreU(hn::Sub(rows[1][c], rows[3][c]), d, to + (12 + c) * plane + i);
      }
    }
  }
}

// Returns whether all results are finite.
bool TransformSums(const float* from, int64_t plane, int64_t down, int64_t across, float bias,
                   float* to, int64_t stride) {
  const Floats d;
  const Vector start = hn::Set(d, bias);
  Vector zeros = hn::Zero(d);
  for (int64_t row = 0; row < down; ++row, from += across, to += 2 * stride) {
    for (int64_t i = 0; i < across; i += kLanes) {
      Vector rows[2][4];
      HWY_UNROLL(4)
      for (int c = 0; c < 4; ++c) {
        const Vector second = hn::LoadU(d, from + (4 + c) * plane + i);
        const Vector third = hn::LoadU(d, from + (8 + c) * plane + i);
        rows[0][c] = hn::Add(hn::Add(second, third), hn::LoadU(d, from + c * plane + i));
        rows[1][c] = hn::Sub(hn::Sub(second, third), hn::LoadU(d, from + (12 + c) * plane + i));
      }
      HWY_UNROLL(2)
      for (int r = 0; r < 2; ++r) {
        const Vector left = hn::Add(hn::Add(rows[r][1], rows[r][2]), rows[r][0]);
        const Vector right = hn::Sub(hn::Sub(rows[r][1], rows[r][2]), rows[r][3]);
        hn::StoreInterleaved2(hn::Add(left, start), hn::Add(right, start), d,
                              to + r * stride + 2 * i);
        const Vector both = hn::IfThenElseZero(hn::FirstN(d, across - i), hn::Add(left, right));
        zeros = hn::Add(zeros, hn::Sub(both, both));
      }
    }
  }
  return hn::AllFalse(d, hn::IsNaN(zeros));
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(TransformWeights);
HWY_EXPORT(TransformImage);
HWY_EXPORT(TransformSums);

namespace {

constexpr int64_t kTerms = 16;
constexpr int64_t kMostTiles = 128;
constexpr int64_t kMostFilters = 48;

// Planes are an odd number of cache lines apart, so that a tile's terms fall in different sets.
constexpr int64_t PlaneFloats(int64_t count) { return RoundUp(count, 32) + 3 * kMostLanes; }

struct Tiling {
  explicit Tiling(const Geometry& g) {
    const auto is_one = [](int64_t x) { return x == 1; };
    if (g.op.transposed || g.op.groups != 1 || g.kernel != Dims({3, 3}) ||
        !std::ranges::all_of(g.op.strides, is_one) ||
        !std::ranges::all_of(g.op.dilations, is_one) || std::min(g.channels, g.filters) < 24 ||
        std::max(g.channels, g.filters) > 1024) {
      return;
    }
    down = DivideUp(g.places[0], 2);
    across = DivideUp(g.places[1], 2);
    if (across < 6 || down * across < 42) return;
    int64_t least_cost = INT64_MAX;
    for (int64_t n = std::min(down, kMostTiles / across); n >= 1; --n) {
      // Products take whole panels of tiles, and each band reads all the weights.
      const int64_t cost = down / n * RoundUp(n * across, 16) + RoundUp(down % n * across, 16) +
                           8 * DivideUp(down, n);
      if (cost < least_cost) std::tie(rows, least_cost) = std::pair(n, cost);
    }
  }

  int64_t down = 0;  // Tiles.
  int64_t across = 0;
  int64_t rows = 0;  // Of tiles, in a band; 0 if this way does not suit.
};

struct Workspace {
  Workspace(Carver& carver, const Geometry& g)
      : gemm(carver.Take<std::byte>(kGemmScratchBytes)),
        lines(carver.Take<float>(16 * kMostTiles)),
        terms(carver.Take<float>(kTerms * PlaneFloats(g.channels * kMostTiles))),
        sums(carver.Take<float>(kTerms * PlaneFloats(kMostFilters * kMostTiles))) {}

  static size_t Bytes(const Geometry& g) {
    Carver carver;
    const Workspace counted(carver, g);
    return carver.used();
  }

  std::byte* gemm;
  float* lines;  // Of one plane of x, or of the output.
  float* terms;
  float* sums;
};

int64_t WeightPlane(const Geometry& g) { return PlaneFloats(g.filters * g.channels); }

void PrepareWeights(const Context& context, const Geometry& g, const float* w, float* to) {
  constexpr int64_t kPart = 256;
  context.ForEachRange(g.filters * g.channels, 16 * kPart, [&](int64_t begin, int64_t end) {
    float taps[9 * kPart] = {};
    for (int64_t i = begin; i < end; i += kPart) {
      const int64_t count = std::min(kPart, end - i);
      BestBlockLoops().copy({w + 9 * i, 1, 9}, {taps, kPart, 9, count});
      HWY_DYNAMIC_DISPATCH(TransformWeights)(taps, kPart, count, to + i, WeightPlane(g));
    }
  });
}

// Some rows of tiles of one image.
struct Band {
  int64_t image;
  int64_t top;  // The first row of the output.
  int64_t down;
  int64_t across;
  int64_t tiles;  // Rounded up to whole panels.
};

void PrepareBand(const Geometry& g, const Band& band, const float* x, const Workspace& space) {
  const BlockLoops& loops = BestBlockLoops();
  const int64_t phase = band.across + 1;
  const int64_t plane = PlaneFloats(g.channels * band.tiles);
  const int64_t first_row = band.top - g.op.pads[0];
  const Interval rows = Inside(first_row, 1, 2 * band.down + 2, g.image[0]);
  std::fill_n(space.lines, (2 * band.down + 2) * 2 * phase + kMostLanes, 0.0F);
  for (int64_t channel = 0; channel < g.channels; ++channel) {
    const float* from = x + (band.image * g.channels + channel) * g.image_size;
    for (int64_t odd = 0; odd < 2; ++odd) {
      const int64_t first = odd - g.op.pads[1];
      const Interval part = Inside(first, 2, phase, g.image[1]);
      if (rows.begin == rows.end || part.begin == part.end) continue;
      loops.copy(
          {from + (first_row + rows.begin) * g.image[1] + (first + 2 * part.begin), g.image[1], 2},
          {space.lines + (2 * rows.begin + odd) * phase + part.begin, 2 * phase,
           rows.end - rows.begin, part.end - part.begin});
    }
    float* terms = space.terms + channel * band.tiles;
    // What fills up the last panel is never used, but a subnormal there would be slow.
    for (int64_t term = 0; band.tiles != band.down * band.across && term < kTerms; ++term) {
      std::fill_n(terms + term * plane + band.tiles - 16, 16, 0.0F);
    }
    HWY_DYNAMIC_DISPATCH(TransformImage)(space.lines, phase, band.down, band.across, terms, plane);
  }
}

// At most kMostFilters. Returns whether all their results are finite.
bool ApplyFilters(const Geometry& g, const Band& band, Interval filters, const float* weights,
                  const ConvolutionData<float>& data, const Workspace& space) {
  const int64_t term_plane = PlaneFloats(g.channels * band.tiles);
  const int64_t sum_plane = PlaneFloats(kMostFilters * band.tiles);
  for (int64_t term = 0; term < kTerms; ++term) {
    Gemm({filters.end - filters.begin,
          band.tiles,
          g.channels,
          {weights + term * WeightPlane(g) + filters.begin * g.channels, g.channels, 1},
          {space.terms + term * term_plane, band.tiles, 1},
          space.sums + term * sum_plane,
          band.tiles},
         space.gemm);
  }
  const int64_t stride = 2 * RoundUp(band.across, kMostLanes);
  const int64_t rows = std::min(2 * band.down, g.places[0] - band.top);
  const int64_t width = g.places[1];
  for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
    if (!HWY_DYNAMIC_DISPATCH(TransformSums)(
            space.sums + (filter - filters.begin) * band.tiles, sum_plane, band.down, band.across,
            data.bias != nullptr ? data.bias[filter] : 0, space.lines, stride)) {
      return false;
    }
    float* out = data.out + (band.image * g.filters + filter) * g.place_count + band.top * width;
    BestBlockLoops().copy({space.lines, stride, 1}, {out, width, rows, width});
    Finish(Block<float>{out, 0, 1, rows * width}, 1, {}, g.op.epilogue);
  }
  return true;
}

}  // namespace

size_t WinogradScratch(const Geometry& g, int threads) {
  if (Tiling(g).rows == 0) return 0;
  return kTerms * WeightPlane(g) * sizeof(float) + threads * Workspace::Bytes(g);
}

bool ConvolveByWinograd(const Context& context, const Geometry& g,
                        const ConvolutionData<float>& data) {
  const Tiling tiling(g);
  if (tiling.rows == 0) return false;
  Carver shared(data.scratch);
  auto* weights = shared.Take<float>(kTerms * WeightPlane(g));
  PrepareWeights(context, g, data.w, weights);
  const int64_t bands = DivideUp(tiling.down, tiling.rows);
  // Each share of the filters prepares the band anew, so they are split only to feed the threads.
  const int64_t share = std::max(
      kMostFilters, RoundUp(DivideUp(g.filters, DivideUp(context.threads(), g.batch * bands)), 6));
  const int64_t shares = DivideUp(g.filters, share);
  std::atomic<bool> finite = true;
  context.ForEachPieceInLane(g.batch * bands * shares, [&](int64_t piece, int lane) {
    if (!finite) return;
    Carver carver(data.scratch + shared.used() + lane * Workspace::Bytes(g));
    const Workspace space(carver, g);
    const int64_t first_row = piece / shares % bands * tiling.rows;
    const int64_t down = std::min(tiling.rows, tiling.down - first_row);
    const Band band = {piece / shares / bands, 2 * first_row, down, tiling.across,
                       RoundUp(down * tiling.across, 16)};
    PrepareBand(g, band, data.x, space);
    const int64_t first = piece % shares * share;
    const int64_t end = std::min(g.filters, first + share);
    for (int64_t i = first; i < end && !context.stopped(); i += kMostFilters) {
      if (!ApplyFilters(g, band, {i, std::min(end, i + kMostFilters)}, weights, data, space)) {
        finite = false;
      }
    }
  });
  return finite;
}

}  // namespace tensord::cpu
#endif
