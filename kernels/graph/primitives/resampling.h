// Interpolation: along whole axes through tables of taps, and at points that a tensor names.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_RESAMPLING_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_RESAMPLING_H_

#include "kernels/graph/primitives/itemwise.h"

namespace tensord {

// The value is the number of elements that one sample reads along an axis.
enum class Filter : uint8_t { kNearest = 1, kLinear = 2, kCubic = 4 };

// The weight of an element at `distance` from a sample. `a` is the cubic's slope at distance 1.
template <typename T>
TENSORD_HOST_DEVICE T FilterWeight(Filter filter, T distance, T a) {
  const T d = std::fabs(distance);
  if (filter == Filter::kLinear) return d < 1 ? 1 - d : 0;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

enum class Rounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };

// The table that resizes one axis, of a `size` below 2^31. No inputs. Outputs: weights [taps,
// count]; int32 positions [taps, count], all inside the axis; bools [count], whether the sample lay
// outside.
struct ResizeTaps {
  static constexpr std::string_view kName = "resize_taps";
  static constexpr DTypeSet kTypes = itemwise::kReals;

  Filter filter = Filter::kNearest;
  Rounding rounding = Rounding::kHalfDown;  // For kNearest.
  bool exclude_outside = false;             // Otherwise the ends repeat.
  int64_t size = 1;
  int64_t count = 1;
  int64_t taps = 1;  // 1 for kNearest, and otherwise even.
  // Sample o lies at (o + shift) * numerator / denominator + origin.
  double shift = 0;
  double numerator = 1;
  double denominator = 1;
  double origin = 0;
  double shrink = 1;  // Multiplies distances; below 1 it widens the filter.
  double cubic_a = -0.75;

  int64_t items() const { return count; }
  int64_t cost() const { return 64 + 64 * taps; }

  TENSORD_HOST_DEVICE double Round(double place) const {
    const double below = std::floor(place);
    const double rest = place - below;
    if (rounding == Rounding::kHalfDown) return rest > 0.5 ? below + 1 : below;
    if (rounding == Rounding::kHalfUp) return rest >= 0.5 ? below + 1 : below;
    return rounding == Rounding::kCeil && rest > 0 ? below + 1 : below;
  }

  TENSORD_HOST_DEVICE double Weight(double position, double place) const {
    if (filter == Filter::kNearest) return 1;
    if (exclude_outside && (position < 0 || position >= static_cast<double>(size))) return 0;
    return FilterWeight(filter, (position - place) * shrink, cubic_a);
  }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    const auto last = static_cast<double>(size - 1);
    const double exact = (static_cast<double>(item) + shift) * numerator / denominator + origin;
    const double place = itemwise::Bound(exact, -0x1p40, 0x1p40);
    const double first = filter == Filter::kNearest
                             ? Round(place)
                             : std::floor(place) + 1 - static_cast<double>(taps) / 2;
    double total = 0;
    for (int64_t k = 0; k < taps; ++k) total += Weight(first + static_cast<double>(k), place);
    for (int64_t k = 0; k < taps; ++k) {
      const double position = first + static_cast<double>(k);
      const double weight = total == 0 ? 0 : Weight(position, place) / total;
      at.Out<T>(0)[k * count + item] = static_cast<T>(weight);
      at.Out<int32_t>(1)[k * count + item] =
          static_cast<int32_t>(itemwise::Bound(position, 0.0, last));
    }
    at.Out<bool>(2)[item] = place < 0 || place > last;
  }
};

// An axis as Resample sees it. With no taps it stays as it is, and has no table.
struct TappedAxis {
  int64_t size = 1;
  int64_t count = 1;
  int64_t taps = 0;
};

// Weighted sums along one or two axes. Inputs: x [planes, rows.size, columns.size]; then, for each
// axis that has taps, weights and positions as from ResizeTaps. If both have, columns.size is at
// most kWidest. Outputs: y [planes, rows.count, columns.count].
struct Resample {
  static constexpr std::string_view kName = "resample";
  static constexpr DTypeSet kTypes = itemwise::kReals;
  static constexpr int64_t kWidest = 4096;

  int64_t planes = 1;
  TappedAxis rows;
  TappedAxis columns;

  int64_t items() const { return planes * rows.count * columns.count; }
  int64_t cost() const { return 4 + 2 * (rows.taps + columns.taps); }

  template <typename T>
  struct Table {
    const T* weights;
    const int32_t* positions;
  };
  template <typename T>
  TENSORD_HOST_DEVICE Table<T> RowTable(const itemwise::Operands& at) const {
    return {at.In<T>(1), at.In<int32_t>(2)};
  }
  template <typename T>
  TENSORD_HOST_DEVICE Table<T> ColumnTable(const itemwise::Operands& at) const {
    return rows.taps == 0 ? RowTable<T>(at) : Table<T>{at.In<T>(3), at.In<int32_t>(4)};
  }

  // Sample `o` of an axis whose elements `read` gives.
  template <typename T, typename Read>
  static TENSORD_HOST_DEVICE T Blend(const TappedAxis& axis, Table<T> table, int64_t o, Read read) {
    if (axis.taps == 0) return read(o);
    T sum = -T{0};  // Unlike +0, this changes nothing that is added to it.
    for (int64_t k = o; k < axis.taps * axis.count; k += axis.count) {
      sum += table.weights[k] * read(table.positions[k]);
    }
    return sum;
  }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    int64_t plane = item;
    const int64_t column = itemwise::Peel(plane, columns.count);
    const int64_t row = itemwise::Peel(plane, rows.count);
    const T* x = at.In<T>(0) + plane * rows.size * columns.size;
    at.Out<T>(0)[item] = Blend(columns, ColumnTable<T>(at), column, [&](int64_t j) {
      return Blend(rows, RowTable<T>(at), row, [&](int64_t i) { return x[i * columns.size + j]; });
    });
  }
};

// What lies beyond the ends of an axis.
enum class Beyond : uint8_t { kZeros, kBorder, kReflection };

// Interpolates every channel at each point. A NaN coordinate lies far before the start of its axis.
// Inputs: x [batch, channels, sizes...], not empty; points, of x's dtype. With `is_grid` they are
// [batch, points, axes], last axis first, and -1 and 1 are an axis's ends; otherwise
// [batch, axes, points], counted in elements. Outputs: y [batch, channels, points].
struct SamplePoints {
  static constexpr std::string_view kName = "sample_points";
  static constexpr DTypeSet kTypes = itemwise::kReals;
  static constexpr int kMostAxes = 14;
  static constexpr int kGroup = 8;  // An item's channels, which share its weights.

  Filter filter = Filter::kLinear;
  Beyond beyond = Beyond::kZeros;
  bool is_grid = false;
  // The ends are the centres of the outermost elements, rather than their edges.
  bool align_corners = false;
  int axes = 1;
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t points = 1;
  int64_t sizes[kMostAxes] = {};

  TENSORD_HOST_DEVICE int64_t groups() const { return (channels + kGroup - 1) / kGroup; }
  TENSORD_HOST_DEVICE int bits_per_axis() const { return static_cast<int>(filter) / 2; }
  // How many elements a sample reads.
  TENSORD_HOST_DEVICE int64_t corners() const { return int64_t{1} << (bits_per_axis() * axes); }
  int64_t items() const { return batch * groups() * points; }
  int64_t cost() const { return corners() * (64 + 32 * axes); }

  // The coordinate of a point along an axis, in elements, and small enough for an integer.
  template <typename T>
  TENSORD_HOST_DEVICE T Coordinate(const T* image_points, int64_t point, int axis) const {
    const auto size = static_cast<T>(sizes[axis]);
    T place = image_points[is_grid ? point * axes + (axes - 1 - axis) : axis * points + point];
    if (is_grid) {
      place = align_corners ? (place + 1) / 2 * (size - 1) : ((place + 1) * size - 1) / 2;
    }
    const T margin = align_corners ? T{0} : T{0.5};
    if (beyond == Beyond::kBorder && !(place >= -margin && place <= size - 1 + margin)) {
      return itemwise::Bound(place, T{0}, size - 1);
    }
    return itemwise::Bound(place, T{-0x1p60}, T{0x1p60});
  }

  // The element that stands at `position`; -1 for a zero.
  TENSORD_HOST_DEVICE int64_t Resolve(int64_t position, int64_t size) const {
    if (position >= 0 && position < size) return position;
    if (beyond == Beyond::kZeros) return -1;
    if (beyond == Beyond::kBorder || size == 1) return position < 0 ? 0 : size - 1;
    const int64_t repeated = align_corners ? 0 : 1;  // Whether a mirror shows the end element.
    const int64_t period = 2 * (size - 1 + repeated);
    const int64_t phase = (position < 0 ? -position - repeated : position) % period;
    return phase < size ? phase : period - repeated - phase;
  }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    int64_t image = item;
    const int64_t point = itemwise::Peel(image, points);
    const int64_t channel = itemwise::Peel(image, groups()) * kGroup;
    const int64_t live = channels - channel;
    const int taps = static_cast<int>(filter);
    T sums[kGroup] = {};
    for (int64_t corner = 0; corner < corners(); ++corner) {
      int64_t offset = 0;
      int64_t plane = 1;
      T weight = 1;
      int axis = 0;
      for (; axis < axes; ++axis) {
        const T place = Coordinate(at.In<T>(1) + image * points * axes, point, axis);
        const T base = filter == Filter::kNearest ? std::rint(place) : std::floor(place);
        const int64_t tap = ((corner >> (bits_per_axis() * axis)) & (taps - 1)) - (taps - 1) / 2;
        const int64_t position = Resolve(static_cast<int64_t>(base) + tap, sizes[axis]);
        if (position < 0) break;
        if (taps > 1) weight *= FilterWeight(filter, place - base - static_cast<T>(tap), T{-0.75});
        offset = offset * sizes[axis] + position;
        plane *= sizes[axis];
      }
      if (axis < axes) continue;
      const T* x = at.In<T>(0) + (image * channels + channel) * plane + offset;
      for (int c = 0; c < kGroup; ++c) {
        if (c < live) sums[c] += weight * x[c * plane];
      }
    }
    T* y = at.Out<T>(0) + (image * channels + channel) * points + point;
    for (int c = 0; c < kGroup; ++c) {
      if (c < live) y[c * points] = sums[c];
    }
  }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_RESAMPLING_H_
