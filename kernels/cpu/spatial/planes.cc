// Both loops first combine whole input rows, which needs no shuffles, into a tile that stays in the
// first cache, and then work along the tile's rows.
#include "kernels/cpu/spatial/planes.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/spatial/planes.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr Ints kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// Walks through the rows of all planes without dividing.
struct RowCursor {
  RowCursor(int64_t flat, int64_t rows) : plane(flat / rows), row(flat % rows), rows(rows) {}

  void Advance() {
    if (++row < rows) return;
    row = 0;
    ++plane;
  }

  int64_t plane;
  int64_t row;
  int64_t rows;
};

HWY_INLINE Vector LoadSome(const float* from, int64_t count) {
  return count >= kLanes ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void StoreSome(Vector v, float* to, int64_t room) {
  if (room >= kLanes) {
    hn::StoreU(v, kFloats, to);
  } else {
    hn::StoreN(v, kFloats, to, room);
  }
}

template <bool kMax>
HWY_INLINE Vector Join(Vector a, Vector b) {
  if constexpr (kMax) {
    // All bits set is a NaN.
    return hn::Or(hn::Max(a, b), hn::VecFromMask(kFloats, hn::IsEitherNaN(a, b)));
  } else {
    return hn::Add(a, b);
  }
}

// Joins read(0) to read(count - 1). kCount is that count, if it is known and so can be unrolled.
template <bool kMax, int kCount, typename Read>
HWY_INLINE Vector JoinAll(int64_t count, const Read& read) {
  Vector joined = read(0);
  if constexpr (kCount == 0) {
    for (int64_t k = 1; k < count; ++k) joined = Join<kMax>(joined, read(k));
  }
  if constexpr (kCount >= 2) joined = Join<kMax>(joined, read(1));
  if constexpr (kCount == 3) joined = Join<kMax>(joined, read(2));
  return joined;
}

// Joins `count` rows of `width`, which lie `step` apart, and fills the last vector with `blank`.
template <bool kMax, int kCount>
HWY_INLINE void JoinRows(float* to, const float* x, int64_t count, int64_t step, int64_t width,
                         Vector blank) {
  int64_t j = 0;
  for (; j + kLanes <= width; j += kLanes) {
    const auto read = [&](int64_t k) HWY_ATTR { return hn::LoadU(kFloats, x + k * step + j); };
    hn::StoreU(JoinAll<kMax, kCount>(count, read), kFloats, to + j);
  }
  if (j == width) return;
  const auto read = [&](int64_t k)
                        HWY_ATTR { return hn::LoadN(kFloats, x + k * step + j, width - j); };
  const Vector last = JoinAll<kMax, kCount>(count, read);
  hn::StoreU(hn::IfThenElse(hn::FirstN(kFloats, width - j), last, blank), kFloats, to + j);
}

// Rows that have been joined downward, with their padding, and where their windows go.
struct PoolTile {
  const float* lines;
  int64_t pitch;
  int64_t count;
  const float* row_divisors;
  const float* column_divisors;
  float* y;
  int64_t width;
  // How much of y may be written. If a row's last vector reaches into the next, that mends it.
  int64_t room;
};

// kStride is 1, 2, or 0 for any.
template <bool kMax, int kStride, int kCount>
void JoinAcross(const Slide axis, const PoolTile tile) {
  const auto spread = hn::Mul(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<int>(axis.stride)));
  const int64_t stride = kStride != 0 ? kStride : axis.stride;
  for (int64_t i = 0; i < tile.count; ++i) {
    const float* line = tile.lines + i * tile.pitch;
    float* y = tile.y + i * axis.count;
    const int64_t room = tile.width == axis.count ? tile.room - i * axis.count : tile.width;
    for (int64_t c = 0; c < tile.width; c += kLanes) {
      Vector joined = JoinAll<kMax, kCount>(axis.kernel, [&](int64_t k) HWY_ATTR {
        const float* from = line + c * stride + k * axis.dilation;
        if constexpr (kStride == 1) return hn::LoadU(kFloats, from);
        if constexpr (kStride == 2) {
          return hn::ConcatEven(kFloats, hn::LoadU(kFloats, from + kLanes),
                                hn::LoadU(kFloats, from));
        }
        return hn::GatherIndex(kFloats, from, spread);
      });
      if constexpr (!kMax) {
        joined = hn::Div(joined, hn::Mul(hn::Set(kFloats, tile.row_divisors[i]),
                                         hn::LoadU(kFloats, tile.column_divisors + c)));
      }
      StoreSome(joined, y + c, room - c);
    }
  }
}

template <bool kMax>
auto ChooseAcross(const Slide& axis) {
  if (axis.stride == 1) return axis.kernel == 3 ? JoinAcross<kMax, 1, 3> : JoinAcross<kMax, 1, 0>;
  if (axis.stride != 2) return JoinAcross<kMax, 0, 0>;
  if (axis.kernel == 2) return JoinAcross<kMax, 2, 2>;
  return axis.kernel == 3 ? JoinAcross<kMax, 2, 3> : JoinAcross<kMax, 2, 0>;
}

template <bool kMax>
void Pool(const PoolWindows op, const float* x, float* y, const PlaneBlock block) {
  constexpr int64_t kMostLines = 64;
  const Slide& across = op.columns;
  const int64_t width = block.columns.size();
  const int64_t reach = (across.kernel - 1) * across.dilation;
  const int64_t start = across.Position(block.columns.begin, 0);
  const int64_t first = std::clamp<int64_t>(start, 0, across.size);
  const int64_t inside =
      std::clamp<int64_t>(start + (width - 1) * across.stride + reach + 1, 0, across.size) - first;
  const int64_t pitch =
      hwy::RoundUpTo(hwy::RoundUpTo(width, kLanes) * across.stride + reach + kLanes, kLanes);
  const int64_t lines = std::min({kPoolTile / pitch, block.rows.size(), kMostLines});

  HWY_ALIGN_MAX float tile[kPoolTile];
  float row_divisors[kMostLines];
  float column_divisors[kMax ? 1 : kPoolTile];
  const float nothing = kMax ? -std::numeric_limits<float>::infinity() : 0;
  const Vector blank = hn::Set(kFloats, nothing);
  for (int64_t i = 0; i < lines * pitch; i += kLanes) hn::Store(blank, kFloats, tile + i);
  if constexpr (!kMax) {
    for (int64_t c = 0; c < width; ++c) {
      column_divisors[c] = static_cast<float>(op.Divisor(across, block.columns.begin + c));
    }
    std::fill_n(column_divisors + width, kLanes, 1.0F);
  }

  const auto join_across = ChooseAcross<kMax>(across);
  RowCursor at(block.rows.begin, op.rows.count);
  for (int64_t row = block.rows.begin; row < block.rows.end; row += lines) {
    const int64_t count = std::min(lines, block.rows.end - row);
    for (int64_t i = 0; i < count; ++i, at.Advance()) {
      if constexpr (!kMax) row_divisors[i] = static_cast<float>(op.Divisor(op.rows, at.row));
      if (inside == 0) continue;
      float* to = tile + i * pitch + (first - start);
      const itemwise::Interval taps = op.rows.Taps(at.row);
      if (taps.size() == 0) {
        std::fill_n(to, inside, nothing);
        continue;
      }
      const float* from =
          x + (at.plane * op.rows.size + op.rows.Position(at.row, taps.begin)) * across.size +
          first;
      const int64_t step = taps.size() > 1 ? op.rows.dilation * across.size : 0;
      if (taps.size() == 2) {
        JoinRows<kMax, 2>(to, from, 2, step, inside, blank);
      } else if (taps.size() == 3) {
        JoinRows<kMax, 3>(to, from, 3, step, inside, blank);
      } else {
        JoinRows<kMax, 0>(to, from, taps.size(), step, inside, blank);
      }
    }
    join_across(across, {.lines = tile,
                         .pitch = pitch,
                         .count = count,
                         .row_divisors = row_divisors,
                         .column_divisors = column_divisors,
                         .y = y + row * across.count + block.columns.begin,
                         .width = width,
                         .room = (block.rows.end - row) * across.count});
  }
}

void PoolBlock(const PoolWindows& op, const itemwise::Operands& at, const PlaneBlock& block) {
  (op.pooling == Pooling::kMax ? Pool<true> : Pool<false>)(op, at.In<float>(0), at.Out<float>(0),
                                                           block);
}

using Table = Resample::Table<float>;

// `width` columns of output row `row`, from a plane whose rows are `pitch` apart. `to` has `room`.
void BlendRows(float* to, int64_t room, const float* x, int64_t pitch, int64_t width,
               const TappedAxis axis, const Table table, int64_t row) {
  int64_t j = 0;
  if (axis.taps <= 2) {
    const int64_t second = row + (axis.taps - 1) * axis.count;
    const float* upper = x + table.positions[row] * pitch;
    const float* lower = x + table.positions[second] * pitch;
    const Vector upper_weight = hn::Set(kFloats, table.weights[row]);
    const Vector lower_weight = hn::Set(kFloats, table.weights[second]);
    for (; j + kLanes <= width; j += kLanes) {
      Vector sum = hn::Mul(upper_weight, hn::LoadU(kFloats, upper + j));
      if (axis.taps == 2) sum = hn::MulAdd(lower_weight, hn::LoadU(kFloats, lower + j), sum);
      hn::StoreU(sum, kFloats, to + j);
    }
  }
  for (; j < width; j += kLanes) {
    Vector sum = hn::Set(kFloats, -0.0F);
    for (int64_t k = row; k < axis.taps * axis.count; k += axis.count) {
      sum = hn::MulAdd(hn::Set(kFloats, table.weights[k]),
                       LoadSome(x + table.positions[k] * pitch + j, width - j), sum);
    }
    StoreSome(sum, to + j, room - j);
  }
}

// Rows that share the work of reading the columns' table.
constexpr int kRowsAtOnce = 4;

// Resamples `columns` of each line, of which `readable` elements may be loaded. Lines may repeat.
// kTaps is the axis's, or 0 for any.
template <int kTaps>
void BlendAcross(const std::array<float*, kRowsAtOnce> y,
                 const std::array<const float*, kRowsAtOnce> lines, int64_t readable,
                 const TappedAxis axis, const Table table, const itemwise::Interval columns) {
  const hn::RebindToUnsigned<Floats> unsigned_ints;
  for (int64_t c = columns.begin; c < columns.end; c += kLanes) {
    // Some columns are done twice, rather than a few apart.
    if (c + kLanes > columns.end && columns.size() >= kLanes) c = columns.end - kLanes;
    const int64_t count = columns.end - c;
    Vector sum0 = hn::Set(kFloats, -0.0F);
    Vector sum1 = sum0;
    Vector sum2 = sum0;
    Vector sum3 = sum0;
    for (int64_t k = 0; k < (kTaps != 0 ? kTaps : axis.taps); ++k) {
      const int32_t* from = table.positions + k * axis.count + c;
      const int64_t base = from[0];
      const auto start = hn::Set(kInts, from[0]);
      const auto positions =
          count >= kLanes ? hn::LoadU(kInts, from) : hn::LoadNOr(start, kInts, from, count);
      const Vector weights = LoadSome(table.weights + k * axis.count + c, count);
      const auto add = [&](const auto& pick) HWY_ATTR {
        sum0 = hn::MulAdd(weights, pick(lines[0]), sum0);
        sum1 = hn::MulAdd(weights, pick(lines[1]), sum1);
        sum2 = hn::MulAdd(weights, pick(lines[2]), sum2);
        sum3 = hn::MulAdd(weights, pick(lines[3]), sum3);
      };
      // Neighbouring samples mostly lie within a vector or two, and a shuffle beats a gather.
      const auto ahead = hn::Sub(positions, start);
      const auto within = [&](int64_t limit) HWY_ATTR {
        return base + limit <= readable &&
               hn::AllTrue(unsigned_ints, hn::Lt(hn::BitCast(unsigned_ints, ahead),
                                                 hn::Set(unsigned_ints, limit)));
      };
      if (within(kLanes)) {
        const auto order = hn::IndicesFromVec(kFloats, ahead);
        add([&](const float* line)
                HWY_ATTR { return hn::TableLookupLanes(hn::LoadU(kFloats, line + base), order); });
      } else if (within(2 * kLanes)) {
        const auto order = hn::IndicesFromVec(kFloats, ahead);
        add([&](const float* line) HWY_ATTR {
          return hn::TwoTablesLookupLanes(kFloats, hn::LoadU(kFloats, line + base),
                                          hn::LoadU(kFloats, line + base + kLanes), order);
        });
      } else {
        add([&](const float* line) HWY_ATTR { return hn::GatherIndex(kFloats, line, positions); });
      }
    }
    StoreSome(sum0, y[0] + c, count);
    StoreSome(sum1, y[1] + c, count);
    StoreSome(sum2, y[2] + c, count);
    StoreSome(sum3, y[3] + c, count);
  }
}

void ResampleBlock(const Resample& op, const itemwise::Operands& at, const PlaneBlock& block) {
  const int64_t pitch = op.columns.size;
  const Table down = op.RowTable<float>(at);
  const auto output = [&](int64_t row) { return at.Out<float>(0) + row * op.columns.count; };
  RowCursor cursor(block.rows.begin, op.rows.count);
  const auto plane = [&] { return at.In<float>(0) + cursor.plane * op.rows.size * pitch; };
  if (op.columns.taps == 0) {
    const int64_t first = block.columns.begin;
    const int64_t width = block.columns.size();
    for (int64_t row = block.rows.begin; row < block.rows.end; ++row, cursor.Advance()) {
      const int64_t room = width == pitch ? (block.rows.end - row) * pitch : width;
      BlendRows(output(row) + first, room, plane() + first, pitch, width, op.rows, down,
                cursor.row);
    }
    return;
  }
  HWY_ALIGN_MAX float tile[kRowsAtOnce][Resample::kWidest + 2 * kLanes];
  const bool tiled = op.rows.taps != 0;
  const int64_t readable = tiled ? pitch + 2 * kLanes : pitch;
  if (tiled) {
    for (auto& line : tile) std::fill_n(line + pitch, 2 * kLanes, 0.0F);
  }
  const auto blend_across = op.columns.taps == 2 ? BlendAcross<2> : BlendAcross<0>;
  for (int64_t row = block.rows.begin; row < block.rows.end; row += kRowsAtOnce) {
    std::array<float*, kRowsAtOnce> y;
    std::array<const float*, kRowsAtOnce> lines;
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (i > 0 && row + i >= block.rows.end) {
        y[i] = y[0];
        lines[i] = lines[0];
        continue;
      }
      if (tiled) BlendRows(tile[i], readable, plane(), pitch, pitch, op.rows, down, cursor.row);
      y[i] = output(row + i);
      lines[i] = tiled ? tile[i] : plane() + cursor.row * pitch;
      cursor.Advance();
    }
    blend_across(y, lines, readable, op.columns, op.ColumnTable<float>(at), block.columns);
  }
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

int64_t PoolBlockColumns(const PoolWindows& op) {
  constexpr int64_t kMostLanes = 16;
  constexpr int64_t kLongestStride = 32;
  constexpr int64_t kMostFloatTerms = 256;  // A longer sum needs float64.
  const Slide& across = op.columns;
  const int64_t reach = (across.kernel - 1) * across.dilation;
  if (across.stride > kLongestStride || reach > kPoolTile / 2 || across.kernel > kMostFloatTerms ||
      op.rows.kernel > kMostFloatTerms) {
    return 0;
  }
  return (kPoolTile - reach - 2 * kMostLanes) / across.stride / kMostLanes * kMostLanes;
}

HWY_EXPORT(PoolBlock);
void PoolBlock(const PoolWindows& op, const itemwise::Operands& at, const PlaneBlock& block) {
  HWY_DYNAMIC_DISPATCH(PoolBlock)(op, at, block);
}

HWY_EXPORT(ResampleBlock);
void ResampleBlock(const Resample& op, const itemwise::Operands& at, const PlaneBlock& block) {
  HWY_DYNAMIC_DISPATCH(ResampleBlock)(op, at, block);
}

}  // namespace tensord::cpu
#endif
