// One box of elements on its way between two strided places: what StridedCopy and Join are made of.
#ifndef TENSORD_KERNELS_CPU_MOVEMENT_BOX_COPY_H_
#define TENSORD_KERNELS_CPU_MOVEMENT_BOX_COPY_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/context.h"
#include "kernels/cpu/movement/rows_in_turn.h"

namespace tensord::cpu {

// Whether one integer register moves this many bytes.
constexpr bool IsWord(int64_t bytes) {
  return bytes <= 8 && std::has_single_bit(static_cast<uint64_t>(bytes));
}

// Returns what `visit` does for an unsigned integer of that size.
template <typename Visitor>
auto VisitWord(int64_t bytes, Visitor visit) {
  if (bytes == 4) return visit(uint32_t{});
  if (bytes == 8) return visit(uint64_t{});
  return bytes == 2 ? visit(uint16_t{}) : visit(uint8_t{});
}

// Runs of bytes that are contiguous on both sides, along the axes that could not be merged.
class BoxCopy {
 public:
  struct Axis {
    int64_t size;
    int64_t from;  // Both strides are in bytes.
    int64_t to;
  };

  // `from` is not empty. Bit i of `flipped` reads it backwards along axis i.
  void Set(const Context& context, const View& from, uint32_t flipped, std::byte* to,
           Dims to_strides);

  int64_t bytes() const { return bytes_; }
  int64_t run() const { return run_; }

  // How many runs it has, if they lie along one axis; else 0.
  int64_t row_count() const { return rank_ == 2 && axes_[1].size == 1 ? axes_[0].size : 0; }
  PartRows rows() const { return {start_.to, axes_[0].to, start_.from, axes_[0].from, run_}; }

  // Whether the two sides are contiguous along different axes, so that it should go tile by tile.
  bool transposes() const { return transposes_; }
  // Copies all of a box that `transposes`, with the context's threads.
  void CopyTiles(const Context& context, bool stream) const;

  // Any other box is cut into `count` slices, at whole lines, and at whole runs if those are short.
  void Slice(int64_t count);
  void CopySlice(int64_t index, bool stream) const;

 private:
  using Position = std::array<int64_t, kMaxRank>;
  struct Place {
    const std::byte* from;
    std::byte* to;
  };

  // Where item `index` of the axes from `first` on lies.
  Place Locate(int first, int64_t index, Position& position) const;
  // Moves on by `count` along `axis`, at most to its end.
  void Advance(int axis, int64_t count, Position& position, Place& place) const;

  // Not initialised: an array of boxes is too large to clear for a tiny copy.
  Place start_;
  int64_t bytes_;
  int64_t run_;
  int64_t slice_;
  int rank_;  // 2 or more.
  bool transposes_;
  // Innermost first; but if it `transposes`, the source is contiguous along the second.
  std::array<Axis, kMaxRank> axes_;
};

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_MOVEMENT_BOX_COPY_H_
