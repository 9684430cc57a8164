#ifndef TENSORD_KERNELS_CPU_MAP_SOURCE_H_
#define TENSORD_KERNELS_CPU_MAP_SOURCE_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/map/loops.h"
#include "kernels/tensor/tensor.h"

namespace tensord::cpu::map {

// Writes `count` copies of an element, and may write up to a block more.
void Fill(std::byte* to, const std::byte* element, int64_t width, int64_t count);

// Where the elements of an input lie, by their row-major index. `data` is where the view begins.
class Source {
 public:
  struct Axis {
    int64_t size;
    int64_t stride;  // In elements.
    int64_t inside;  // The product of the sizes of the axes within it.
  };

  explicit Source(const View& view);

  int64_t width() const { return width_; }
  bool dense() const { return axes_.size() == 1 && axes_[0].stride == 1; }
  bool uniform() const { return period_ == 1; }
  // The innermost axis, once those that can be are merged.
  const Axis& row() const { return axes_[0]; }
  // The elements repeat after this many.
  int64_t period() const { return period_; }
  // If rows cross the memory, the axis that runs along it; else null.
  const Axis* transposed_axis() const;

  // The `count` elements from `begin`, as they lie or else copied to `tile`, which has room for a
  // block more. Whole blocks can be read only if `count` is a multiple of kBlock.
  Operand Read(const std::byte* data, int64_t begin, int64_t count, std::byte* tile) const;

  // Copies `columns` elements from `begin` on, all in one row, and the same of the next `rows` - 1
  // places along the transposed axis. In `panel` those lie `pitch` bytes apart.
  void ReadPanel(const std::byte* data, int64_t begin, int64_t rows, int64_t columns,
                 std::byte* panel, int64_t pitch) const;

 private:
  // Returns the offset of an element, and its coordinates.
  int64_t Locate(int64_t index, int64_t* position) const;

  template <typename Bits>
  void Gather(const Bits* from, int64_t* position, int64_t count, Bits* to) const;

  int64_t width_;
  int64_t period_;
  absl::InlinedVector<Axis, 3> axes_;  // Innermost first; at least one.
};

}  // namespace tensord::cpu::map

#endif  // TENSORD_KERNELS_CPU_MAP_SOURCE_H_
