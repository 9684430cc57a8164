// The transforms of primitives/winograd.h. Included once for each vector target.
#if defined(TENSORD_KERNELS_CPU_CHANNELS_LAST_WINOGRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_KERNELS_CPU_CHANNELS_LAST_WINOGRAD_INL_H_
#undef TENSORD_KERNELS_CPU_CHANNELS_LAST_WINOGRAD_INL_H_
#else
#define TENSORD_KERNELS_CPU_CHANNELS_LAST_WINOGRAD_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/channels_last/results-inl.h"
#include "kernels/graph/primitives/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {

using winograd::kFar;
using winograd::kNear;

// factor * x + y.
HWY_INLINE Vector Scaled(float factor, Vector x, Vector y) {
  return hn::MulAdd(hn::Set(Floats(), factor), x, y);
}

// A point's term takes the inputs times the coefficients of the polynomial whose roots are the
// other finite points.
template <int kTile>
HWY_INLINE void InputsToTerms(const Vector* x, Vector* terms) {
  if constexpr (kTile == 2) {
    terms[0] = hn::Sub(x[2], x[0]);
    terms[1] = hn::Add(x[2], x[1]);
    terms[2] = hn::Sub(x[2], x[1]);
    terms[3] = hn::Sub(x[3], x[1]);
  } else {
    constexpr float kNear2 = kNear * kNear;
    constexpr float kFar2 = kFar * kFar;
    const Vector near_even = Scaled(-kFar2, x[2], x[4]);
    const Vector near_odd = Scaled(-kFar2, x[1], x[3]);
    const Vector far_even = Scaled(-kNear2, x[2], x[4]);
    const Vector far_odd = Scaled(-kNear2, x[1], x[3]);
    terms[0] = Scaled(-kNear2, Scaled(-kFar2, x[0], x[2]), near_even);
    terms[1] = Scaled(kNear, near_odd, near_even);
    terms[2] = Scaled(-kNear, near_odd, near_even);
    terms[3] = Scaled(kFar, far_odd, far_even);
    terms[4] = Scaled(-kFar, far_odd, far_even);
    terms[5] = Scaled(-kNear2, near_odd, Scaled(-kFar2, x[3], x[5]));
  }
}

// Result i takes each term times its point to the power i.
template <int kTile>
HWY_INLINE void TermsToSums(const Vector* terms, Vector* y) {
  const Vector near_even = hn::Add(terms[1], terms[2]);
  const Vector near_odd = hn::Sub(terms[1], terms[2]);
  if constexpr (kTile == 2) {
    y[0] = hn::Add(near_even, terms[0]);
    y[1] = hn::Add(near_odd, terms[3]);
  } else {
    const Floats d;
    const Vector far_even = hn::Add(terms[3], terms[4]);
    const Vector far_odd = hn::Sub(terms[3], terms[4]);
    y[0] = hn::Add(hn::Add(near_even, far_even), terms[0]);
    y[1] = Scaled(kNear, near_odd, hn::Mul(hn::Set(d, kFar), far_odd));
    y[2] = Scaled(kNear * kNear, near_even, hn::Mul(hn::Set(d, kFar * kFar), far_even));
    y[3] = Scaled(kNear * kNear * kNear, near_odd, Scaled(kFar * kFar * kFar, far_odd, terms[5]));
  }
}

template <int kTile>
HWY_INLINE Cursor TileAt(const Images& x, int64_t tile) {
  return {tile, (x.rows.count + kTile - 1) / kTile, (x.columns.count + kTile - 1) / kTile};
}

template <int kTile>
void Spread(const Images x, Run tiles, const float* zeros, const Terms to) {
  constexpr int kSide = kTile + 2;
  const Floats d;
  Cursor at = TileAt<kTile>(x, tiles.first);
  for (int64_t tile = 0; tile < tiles.count; ++tile, at.Advance()) {
    const float* pixels[kSide][kSide];
    for (int i = 0; i < kSide; ++i) {
      const int64_t row = x.rows.Position(at.row * kTile, i);
      for (int j = 0; j < kSide; ++j) {
        const int64_t column = x.columns.Position(at.column * kTile, j);
        const bool inside = row >= 0 && row < x.rows.size && column >= 0 && column < x.columns.size;
        pixels[i][j] =
            inside
                ? x.data + ((at.image * x.rows.size + row) * x.columns.size + column) * x.channels
                : zeros;
      }
    }
    for (int64_t next = 0; next < x.channels; next += kLanes) {
      // The last vector overlaps the one before.
      const int64_t channel = std::min(next, x.channels - kLanes);
      Vector rows[kSide][kSide];
      Vector line[kSide];
      for (int i = 0; i < kSide; ++i) {
        HWY_UNROLL(6)
        for (int j = 0; j < kSide; ++j) line[j] = hn::LoadU(d, pixels[i][j] + channel);
        InputsToTerms<kTile>(line, rows[i]);
      }
      for (int j = 0; j < kSide; ++j) {
        HWY_UNROLL(6)
        for (int i = 0; i < kSide; ++i) line[i] = rows[i][j];
        Vector terms[kSide];
        InputsToTerms<kTile>(line, terms);
        float* column = to.data + j * to.term_stride + tile * to.tile_stride + channel;
        HWY_UNROLL(6)
        for (int i = 0; i < kSide; ++i)
          hn::StoreU(terms[i], d, column + i * kSide * to.term_stride);
      }
    }
  }
}

template <int kTile>
bool Collect(const Images x, Run tiles, Run filters, const Terms sums, const Results out) {
  constexpr int kSide = kTile + 2;
  const Floats d;
  Vector zeros = hn::Zero(d);  // NaN once a sum was not finite.
  Cursor at = TileAt<kTile>(x, tiles.first);
  for (int64_t tile = 0; tile < tiles.count; ++tile, at.Advance()) {
    const int64_t height = std::min<int64_t>(kTile, x.rows.count - at.row * kTile);
    const int64_t width = std::min<int64_t>(kTile, x.columns.count - at.column * kTile);
    const int64_t corner =
        (at.image * x.rows.count + at.row * kTile) * x.columns.count + at.column * kTile;
    for (int64_t done = 0; done < filters.count; done += kLanes) {
      const int64_t filter = filters.first + done;
      const int64_t count = filters.count - done;
      Vector columns[kSide][kTile];
      Vector line[kSide];
      for (int j = 0; j < kSide; ++j) {
        const float* from = sums.data + j * sums.term_stride + tile * sums.tile_stride + done;
        HWY_UNROLL(6)
        for (int i = 0; i < kSide; ++i) line[i] = hn::LoadU(d, from + i * kSide * sums.term_stride);
        TermsToSums<kTile>(line, columns[j]);
      }
      const Vector bias = LoadBias(out, filter, count);
      for (int64_t i = 0; i < height; ++i) {
        HWY_UNROLL(6)
        for (int j = 0; j < kSide; ++j) line[j] = columns[j][i];
        Vector y[kTile];
        TermsToSums<kTile>(line, y);
        Vector total = hn::Zero(d);
        HWY_UNROLL(4)
        for (int j = 0; j < kTile; ++j) {
          if (j >= width) break;
          total = hn::Add(total, y[j]);
          StoreResult(hn::Add(y[j], bias), out,
                      (corner + i * x.columns.count + j) * out.filters + filter, count);
        }
        zeros = Scaled(0, total, zeros);
      }
    }
  }
  return hn::AllFalse(d, hn::IsNaN(zeros));
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORD_KERNELS_CPU_CHANNELS_LAST_WINOGRAD_INL_H_
