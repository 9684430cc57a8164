// How the lines of an [outer, length, inner] operand are cut into blocks. The cuts depend on the
// shape alone, so that results do not depend on the threads or the tuning.
#ifndef TENSORD_KERNELS_CPU_REDUCTION_TILING_H_
#define TENSORD_KERNELS_CPU_REDUCTION_TILING_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/context.h"
#include "kernels/cpu/reduction/line_loops.h"

namespace tensord::cpu {

template <typename T>
T* Elements(const Context& context, const View& view) {
  return reinterpret_cast<T*>(context.data(view));
}

// One chunk of some neighbouring lines. If it holds whole slices of the outer axis, `count` of them
// follow one another.
struct LineBlock {
  int64_t outer = 0;
  int64_t count = 1;
  int64_t first = 0;  // Along the axis.
  int64_t column = 0;
  int64_t partial = 0;  // Its place in an array [outer, chunks, inner].
  Columns columns;
};

struct Tiling {
  // A block has at most `widest` columns, and at least `shortest` rows and about `elements`
  // elements, if the lines are that long.
  Tiling(Dims shape, int64_t widest, int64_t shortest, int64_t elements)
      : outer(shape[0]), length(shape[1]), inner(shape[2]) {
    constexpr int64_t kAlign = 16;
    width = inner <= widest ? inner : DivideUp(inner, DivideUp(inner, widest) * kAlign) * kAlign;
    tiles = DivideUp(inner, width);
    chunk = std::min(length, std::max(shortest, elements / width));
    chunks = DivideUp(length, chunk);
  }

  int64_t partials() const { return outer * chunks * inner; }
  int64_t Start(const LineBlock& block) const {
    return (block.outer * length + block.first) * inner + block.column;
  }

  // `element_bytes` is what an element costs, by which small blocks are joined into pieces.
  void ForEachBlock(const Context& context, int64_t element_bytes,
                    absl::FunctionRef<void(const LineBlock&)> visit) const {
    const int64_t grain = context.ItemsPerPiece(chunk * width * element_bytes);
    context.ForEachRange(outer * chunks * tiles, grain, [&](int64_t begin, int64_t end) {
      if (chunks * tiles == 1) {
        return visit({.outer = begin,
                      .count = end - begin,
                      .partial = begin * inner,
                      .columns = {length, inner, inner}});
      }
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % tiles * width;
        const int64_t first = i / tiles % chunks * chunk;
        visit(
            {.outer = i / tiles / chunks,
             .first = first,
             .column = column,
             .partial = i / tiles * inner + column,
             .columns = {std::min(chunk, length - first), std::min(width, inner - column), inner}});
      }
    });
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t width;
  int64_t tiles;
  int64_t chunk;
  int64_t chunks;
};

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_REDUCTION_TILING_H_
