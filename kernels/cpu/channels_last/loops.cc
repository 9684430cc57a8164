#include "kernels/cpu/channels_last/loops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/channels_last/loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/channels_last/winograd-inl.h"

// The loops copy the structs that they are given, so that the compiler knows that no store changes
// them.
HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

using itemwise::Interval;

HWY_INLINE void CopyFloats(const float* from, int64_t count, float* to) {
  const Floats d;
  if (count < kLanes) return hn::StoreN(hn::LoadN(d, from, count), d, to, count);
  for (int64_t i = 0; i < count - kLanes; i += kLanes) {
    hn::StoreU(hn::LoadU(d, from + i), d, to + i);
  }
  hn::StoreU(hn::LoadU(d, from + count - kLanes), d, to + count - kLanes);
}

// The taps of one window that lie in the image.
struct Taps {
  HWY_INLINE Taps(const Images& x, const Cursor& at)
      : down(x.rows.Taps(at.row)), across(x.columns.Taps(at.column)) {
    if (down.size() == 0 || across.size() == 0) {
      down = across = {0, 0};
      return;
    }
    const int64_t row = at.image * x.rows.size + x.rows.Position(at.row, down.begin);
    first = (row * x.columns.size + x.columns.Position(at.column, across.begin)) * x.channels;
    if (down.size() > 1) row_step = x.rows.dilation * x.columns.size * x.channels;
    if (across.size() > 1) column_step = x.columns.dilation * x.channels;
  }

  Interval down;
  Interval across;
  // In elements of the images.
  int64_t first = 0;
  int64_t row_step = 0;
  int64_t column_step = 0;
};

void Gather(const Images& images, Run windows, Run channels, float* to, int64_t stride) {
  const Images x = images;
  const int64_t line = x.columns.kernel * channels.count;
  const bool adjacent = x.columns.dilation == 1 && channels.count == x.channels;
  Cursor at(windows.first, x.rows.count, x.columns.count);
  for (int64_t left = windows.count; left > 0; --left, at.Advance(), to += stride) {
    const Taps taps(x, at);
    const int64_t width = taps.across.size();
    if (taps.down.size() < x.rows.kernel || width < x.columns.kernel) {
      std::fill_n(to, x.rows.kernel * line, 0.0F);
    }
    for (int64_t i = 0; i < taps.down.size(); ++i) {
      const float* from = x.data + taps.first + i * taps.row_step + channels.first;
      float* part = to + (taps.down.begin + i) * line + taps.across.begin * channels.count;
      if (adjacent) {
        CopyFloats(from, width * channels.count, part);
        continue;
      }
      for (int64_t j = 0; j < width; ++j) {
        CopyFloats(from + j * taps.column_step, channels.count, part + j * channels.count);
      }
    }
  }
}

void Cap(float* data, int64_t stride, int64_t rows, int64_t columns, float ceiling) {
  const Vector most = hn::Set(Floats(), ceiling);
  for (int64_t r = 0; r < rows; ++r) {
    float* row = data + r * stride;
    for (int64_t j = 0; j < columns; j += kLanes) {
      StoreSome(vmath::AtMost(most, LoadSome(row + j, columns - j)), row + j, columns - j);
    }
  }
}

enum class Fold : uint8_t { kMax, kSum, kWeighted };

// The channels of one window from `channel` on: kVectors whole vectors, or up to one.
template <Fold kFold, int kVectors>
HWY_INLINE void FoldChannels(const Images& x, const Taps& taps, int64_t channel,
                             const float* weights, float divisor, const Results& out, int64_t at) {
  const Floats d;
  const int64_t count = kVectors > 1 ? kLanes : x.channels - channel;
  Vector folds[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    folds[v] =
        kFold == Fold::kMax ? hn::Set(d, -INFINITY) : LoadBias(out, channel + v * kLanes, count);
  }
  for (int64_t i = 0; i < taps.down.size(); ++i) {
    const int64_t tap = (taps.down.begin + i) * x.columns.kernel + taps.across.begin;
    for (int64_t j = 0; j < taps.across.size(); ++j) {
      const float* from = x.data + taps.first + i * taps.row_step + j * taps.column_step + channel;
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const Vector next = LoadSome(from + v * kLanes, count);
        if constexpr (kFold == Fold::kMax) {
          folds[v] =
              hn::IfThenElse(hn::Or(hn::Gt(next, folds[v]), hn::IsNaN(next)), next, folds[v]);
        } else if constexpr (kFold == Fold::kSum) {
          folds[v] = hn::Add(folds[v], next);
        } else {
          const float* weight = weights + (tap + j) * x.channels + channel + v * kLanes;
          folds[v] = hn::MulAdd(next, LoadSome(weight, count), folds[v]);
        }
      }
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (kFold == Fold::kSum) folds[v] = hn::Div(folds[v], hn::Set(d, divisor));
    StoreResult(folds[v], out, at + channel + v * kLanes, count);
  }
}

template <Fold kFold>
HWY_INLINE void FoldWindows(const Images x, Run windows, const PoolWindows* op,
                            const float* weights, const Results out) {
  constexpr int kMany = 4;
  Cursor at(windows.first, x.rows.count, x.columns.count);
  for (int64_t i = windows.first; i < windows.first + windows.count; ++i, at.Advance()) {
    const Taps taps(x, at);
    float divisor = 1;
    if constexpr (kFold == Fold::kSum) {
      divisor = static_cast<float>(op->Divisor(x.rows, at.row) * op->Divisor(x.columns, at.column));
    }
    int64_t channel = 0;
    for (; channel + kMany * kLanes <= x.channels; channel += kMany * kLanes) {
      FoldChannels<kFold, kMany>(x, taps, channel, weights, divisor, out, i * x.channels);
    }
    for (; channel < x.channels; channel += kLanes) {
      FoldChannels<kFold, 1>(x, taps, channel, weights, divisor, out, i * x.channels);
    }
  }
}

void Pool(const Images& x, Run windows, const PoolWindows& op, float* y) {
  const Results out = {.data = y, .filters = x.channels};
  if (op.pooling == Pooling::kMax) return FoldWindows<Fold::kMax>(x, windows, &op, nullptr, out);
  FoldWindows<Fold::kSum>(x, windows, &op, nullptr, out);
}

void Filter(const Images& x, Run windows, const float* weights, const Results& out) {
  FoldWindows<Fold::kWeighted>(x, windows, nullptr, weights, out);
}

void ToTerms(int64_t tile, const Images& x, Run tiles, const float* zeros, const Terms& to) {
  (tile == 2 ? Spread<2> : Spread<4>)(x, tiles, zeros, to);
}

bool ToResults(int64_t tile, const Images& x, Run tiles, Run filters, const Terms& sums,
               const Results& out) {
  return (tile == 2 ? Collect<2> : Collect<4>)(x, tiles, filters, sums, out);
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Gather);
HWY_EXPORT(Cap);
HWY_EXPORT(Pool);
HWY_EXPORT(Filter);
HWY_EXPORT(ToTerms);
HWY_EXPORT(ToResults);

void GatherWindows(const Images& x, Run windows, Run channels, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(Gather)(x, windows, channels, to, stride);
}

void CapRows(float* data, int64_t stride, int64_t rows, int64_t columns, float ceiling) {
  HWY_DYNAMIC_DISPATCH(Cap)(data, stride, rows, columns, ceiling);
}

void PoolChannelWindows(const Images& x, Run windows, const PoolWindows& op, float* y) {
  HWY_DYNAMIC_DISPATCH(Pool)(x, windows, op, y);
}

void FilterChannelWindows(const Images& x, Run windows, const float* weights, const Results& out) {
  HWY_DYNAMIC_DISPATCH(Filter)(x, windows, weights, out);
}

void ImageToTerms(int64_t tile, const Images& x, Run tiles, const float* zeros, const Terms& to) {
  HWY_DYNAMIC_DISPATCH(ToTerms)(tile, x, tiles, zeros, to);
}

bool TermsToResults(int64_t tile, const Images& x, Run tiles, Run filters, const Terms& sums,
                    const Results& out) {
  return HWY_DYNAMIC_DISPATCH(ToResults)(tile, x, tiles, filters, sums, out);
}

}  // namespace tensord::cpu
#endif
