// The inner loops of the primitives that work along an axis; see ../loops.h. Those for float32 and
// for 32-bit keys are compiled for every vector target, the others only for the baseline.
#ifndef TENSORD_KERNELS_CPU_REDUCTION_LINE_LOOPS_H_
#define TENSORD_KERNELS_CPU_REDUCTION_LINE_LOOPS_H_

#include <cstdint>

#include "kernels/graph/primitives/line_math.h"

namespace tensord::cpu {

// The most columns that arg_columns and softmax_columns take.
inline constexpr int64_t kWidestColumns = 2048;

// `width` neighbouring lines, whose elements are `stride` apart.
struct Columns {
  int64_t length = 0;
  int64_t width = 0;
  int64_t stride = 0;
};

template <typename T>
struct NormalizeOperands {
  NormalizeRows op;
  const T* x = nullptr;
  const T* scale = nullptr;  // These two may be null.
  const T* bias = nullptr;
  T* y = nullptr;
  T* mean = nullptr;  // And these two.
  T* inverse_deviation = nullptr;
  int64_t length = 0;
  int64_t groups = 1;
  int64_t channels = 1;
  bool stream = false;
};

template <typename T>
struct LineLoops {
  // These two take kMean as kSum. With `resume`, y holds the fold of earlier elements.
  void (*fold_rows)(ReduceAxis op, const T* x, int64_t rows, int64_t length, T* y);
  void (*fold_columns)(ReduceAxis op, const T* x, const Columns& columns, bool resume, T* y);
  // `length` is below 2^31.
  void (*arg_rows)(ArgReduceAxis op, const T* x, int64_t rows, int64_t length, int64_t* y);
  void (*arg_columns)(ArgReduceAxis op, const T* x, const Columns& columns, int64_t* y);

  // The rest are null for integers.
  void (*divide)(T* y, int64_t count, T divisor);
  // Running sums from `carry`, which they advance. If y is null, that is all they do.
  void (*sum_along_row)(const T* x, int64_t length, double* carry, T* y);
  void (*sum_along_columns)(const T* x, const Columns& columns, double* carry, T* y);
  void (*softmax_rows)(SoftmaxAxis op, const T* x, int64_t rows, int64_t length, T* y);
  void (*softmax_columns)(SoftmaxAxis op, const T* x, const Columns& columns, T* y);
  void (*normalize)(const NormalizeOperands<T>& operands, int64_t begin, int64_t end);
};

// `groups` of KeyLoops::encode_with_minima is a multiple of this.
inline constexpr int64_t kKeyGroupUnit = 16;

struct KeyLoops {
  using Code = KeyCode<uint32_t>;

  // Returns whether it met a -0 or a NaN, which decoding does not bring back.
  bool (*encode)(Code code, const uint32_t* x, int64_t count, uint32_t* keys);
  void (*decode)(Code code, uint32_t* keys, int64_t count);
  // Also sets minima[g] to the least of keys g, g + groups, ... `count` is a multiple of `groups`.
  void (*encode_with_minima)(Code code, const uint32_t* x, int64_t count, uint32_t* keys,
                             int64_t groups, uint32_t* minima);
  // Writes key << 32 | (first + position) for each key up to `bound`, and returns how many.
  int64_t (*pack_up_to)(const uint32_t* keys, int64_t count, uint32_t bound, int64_t first,
                        uint64_t* items);
  // Copies the items up to `pivot` to the start of `to`, and the others to its end, in any order.
  // Returns the number of the former.
  int64_t (*partition)(const uint32_t* from, int64_t count, uint32_t pivot, uint32_t* to);
  int64_t (*partition_wide)(const uint64_t* from, int64_t count, uint64_t pivot, uint64_t* to);
};

// Writes each item at both ends, which spares a branch that could not be predicted.
template <typename Item>
int64_t PartitionOneByOne(const Item* from, int64_t count, Item pivot, Item* to) {
  int64_t low = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Item item = from[i];
    to[low] = item;
    to[count - 1 - (i - low)] = item;
    low += item <= pivot ? 1 : 0;
  }
  return low;
}

// For float, double and int64_t.
template <typename T>
const LineLoops<T>& BestLineLoops();
const KeyLoops& BestKeyLoops();

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_REDUCTION_LINE_LOOPS_H_
