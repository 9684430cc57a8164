// Sliding windows. They are separable, so these primitives take one or two axes, and more axes are
// more steps. No loop visits padding: an item costs no more than the input holds.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_POOLING_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_POOLING_H_

#include "kernels/graph/primitives/itemwise.h"

namespace tensord {

// One axis of a Window, within ReadWindow's bounds.
struct Slide {
  int64_t size = 1;   // Of the input.
  int64_t count = 1;  // Of windows.
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;

  // Where tap k of window `o` reads.
  TENSORD_HOST_DEVICE int64_t Position(int64_t o, int64_t k) const {
    return o * stride - before + k * dilation;
  }
  // The taps of window `o` that lie in the input.
  TENSORD_HOST_DEVICE itemwise::Interval Taps(int64_t o) const {
    const int64_t start = Position(o, 0);
    return {itemwise::StepsBelow(-start, dilation),
            itemwise::Lesser(kernel, itemwise::StepsBelow(size - start, dilation))};
  }
};

// kMeanWithPads divides by the size of the kernel.
enum class Pooling : uint8_t { kMax, kSum, kMean, kMeanWithPads };

// Reduces each window. NaN passes through kMax; over padding alone kMax gives -infinity and kMean
// NaN. Inputs: x [planes, rows.size, columns.size]. Outputs: y [planes, rows.count, columns.count];
// then, for kMax if wanted, the int64 flat position in x of each window's first maximum, or -1.
struct PoolWindows {
  static constexpr std::string_view kName = "pool_windows";
  static constexpr DTypeSet kTypes = itemwise::kReals;

  Pooling pooling = Pooling::kMax;
  int64_t planes = 1;
  Slide rows;
  Slide columns;

  int64_t items() const { return planes * rows.count * columns.count; }
  int64_t cost() const {
    return 8 + itemwise::Lesser(rows.kernel, rows.size) *
                   itemwise::Lesser(columns.kernel, columns.size) * 2;
  }

  // One axis's share of what a window's sum is divided by.
  TENSORD_HOST_DEVICE int64_t Divisor(const Slide& axis, int64_t o) const {
    if (pooling == Pooling::kMean) return axis.Taps(o).size();
    return pooling == Pooling::kMeanWithPads ? axis.kernel : 1;
  }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    int64_t plane = item;
    const int64_t column = itemwise::Peel(plane, columns.count);
    const int64_t row = itemwise::Peel(plane, rows.count);
    const itemwise::Interval down = rows.Taps(row);
    const itemwise::Interval across = columns.Taps(column);
    const T* x = at.In<T>(0);
    auto best = static_cast<T>(-INFINITY);
    int64_t found = -1;
    double sum = 0;
    for (int64_t i = down.begin; i < down.end; ++i) {
      const int64_t line = (plane * rows.size + rows.Position(row, i)) * columns.size;
      for (int64_t j = across.begin; j < across.end; ++j) {
        const int64_t place = line + columns.Position(column, j);
        if (pooling != Pooling::kMax) {
          sum += x[place];
        } else if (found < 0 || itemwise::Beats(x[place], best)) {
          best = x[place];
          found = place;
        }
      }
    }
    if (pooling != Pooling::kMax) {
      best = static_cast<T>(sum / (static_cast<double>(Divisor(rows, row)) *
                                   static_cast<double>(Divisor(columns, column))));
    }
    at.Out<T>(0)[item] = best;
    if (at.outputs[1] != nullptr) at.Out<int64_t>(1)[item] = found;
  }
};

// Adds each tap of each window into the position that it would read. Integers wrap.
// Inputs: x [outer, axis.kernel, middle, axis.count, inner].
// Outputs: y [outer, middle, axis.size, inner].
struct AddOverlaps {
  static constexpr std::string_view kName = "add_overlaps";
  static constexpr DTypeSet kTypes = itemwise::kReals | DTypeSet{DType::kInt64};

  int64_t outer = 1;
  int64_t middle = 1;
  int64_t inner = 1;
  Slide axis;

  int64_t items() const { return outer * middle * axis.size * inner; }
  int64_t cost() const { return 128 + 32 * itemwise::Lesser(axis.kernel, axis.count); }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    int64_t block = item;
    const int64_t lane = itemwise::Peel(block, inner);
    const int64_t target = itemwise::Peel(block, axis.size) + axis.before;
    const int64_t line = itemwise::Peel(block, middle);
    // Solves o * stride + k * dilation = target, by trying the shorter of the two lists.
    const bool by_tap = axis.kernel <= axis.count;
    const int64_t tries = by_tap ? axis.kernel : axis.count;
    const int64_t others = by_tap ? axis.count : axis.kernel;
    const int64_t step = by_tap ? axis.dilation : axis.stride;
    const int64_t other_step = by_tap ? axis.stride : axis.dilation;
    const int64_t first = itemwise::StepsBelow(target - (others - 1) * other_step, step);
    const int64_t end = itemwise::Lesser(tries, itemwise::StepsBelow(target + 1, step));
    using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    Sum sum = 0;
    for (int64_t tried = first; tried < end; ++tried) {
      int64_t other = target - tried * step;
      if (itemwise::Peel(other, other_step) != 0) continue;
      const int64_t k = by_tap ? tried : other;
      const int64_t o = by_tap ? other : tried;
      const int64_t window = ((block * axis.kernel + k) * middle + line) * axis.count + o;
      sum += static_cast<Sum>(at.In<T>(0)[window * inner + lane]);
    }
    at.Out<T>(0)[item] = static_cast<T>(sum);
  }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_POOLING_H_
