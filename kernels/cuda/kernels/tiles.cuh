// Words, packs, and the arithmetic that places a thread in rows of any width.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_TILES_H_
#define TENSORD_KERNELS_CUDA_KERNELS_TILES_H_

#include "kernels/cuda/kernels/dialect.cuh"
#include "kernels/cuda/kernels/parameters.h"

namespace tensord::cuda {

// Elements that move in one access.
template <typename T, int kLanes>
struct Pack {
  T lanes[kLanes];
};

// Loads wait in this form: unpacking small elements from one would hold up the start of the next.
template <size_t kBytes>
using Word =
    std::conditional_t<kBytes == 1, uint8_t,
                       std::conditional_t<kBytes == 2, uint16_t, Pack<uint32_t, (kBytes + 3) / 4>>>;

// Calls `visit` with a Word of that size. For the host.
template <typename Visitor>
const void* VisitWord(size_t bytes, Visitor visit) {
  if (bytes == 16) return visit(Word<16>{});
  if (bytes == 8) return visit(Word<8>{});
  if (bytes == 4) return visit(Word<4>{});
  return bytes == 2 ? visit(Word<2>{}) : visit(Word<1>{});
}

template <typename T>
TENSORD_DEVICE const T* As(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}
template <typename T>
TENSORD_DEVICE T* As(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

TENSORD_DEVICE int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

TENSORD_DEVICE int64_t ThreadInGrid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
TENSORD_DEVICE int64_t ThreadsInGrid() { return int64_t{gridDim.x} * blockDim.x; }

TENSORD_DEVICE int64_t Divide(int64_t number, const Divisor& by) {
  return static_cast<int64_t>(__umul64hi(static_cast<uint64_t>(number) << 1, by.magic) >> by.shift);
}

// For a number and a divisor below 2^31. The high half of the magic number, rounded up, suffices.
TENSORD_DEVICE uint32_t DivideSmall(uint32_t number, const Divisor& by) {
  const auto magic = static_cast<uint32_t>((by.magic - 1) >> 32) + 1;
  return __umulhi(number << 1, magic) >> by.shift;
}

// A block's stretch of a dense [rows, width] output. Neighbouring threads take neighbouring words,
// so a row gets as much of a warp as it needs and no lane idles, whatever the width. Only the
// tile's start needs 64 bits.
template <typename W, int kWordsByThread = WordsInFlight(sizeof(W))>
class Tile {
 public:
  static constexpr int kInFlight = kWordsByThread;
  static constexpr int kWords = kBlock * kInFlight;

  // `first` is less than `words`, the size of the output.
  TENSORD_DEVICE Tile(int64_t first, int64_t words, const Divisor& width)
      : row_(Divide(first, width)),
        column_(first - row_ * width.value),
        width_(width.value),
        size_(static_cast<uint32_t>(Least(words - first, kWords))),
        magic_(width.tile_magic) {
    // A row longer than a tile ends in it at most once, as if it were just a tile long.
    const int64_t short_width = Least(width_, kLargestTile);
    start_ = static_cast<uint32_t>(short_width - Least(width_ - column_, short_width));
  }

  // This thread's nth word, counted from the start of the tile.
  static TENSORD_DEVICE uint32_t Place(int n) { return threadIdx.x + n * kBlock; }
  TENSORD_DEVICE bool Has(int n) const { return Place(n) < size_; }

  // Past the end of the output, these tell of its last word, so that a load needs no branch.
  TENSORD_DEVICE uint32_t Source(int n) const {
    return Place(n) < size_ - 1 ? Place(n) : size_ - 1;
  }
  TENSORD_DEVICE int64_t first_row() const { return row_; }
  TENSORD_DEVICE uint32_t RowsAhead(int n) const {
    return __umulhi(2 * (start_ + Source(n)), magic_);
  }
  // The column, counted on from the tile's first row.
  TENSORD_DEVICE int64_t FromFirstRow(int n) const { return column_ + Source(n); }
  TENSORD_DEVICE int64_t Column(int n) const { return FromFirstRow(n) - RowsAhead(n) * width_; }

 private:
  int64_t row_;
  int64_t column_;
  int64_t width_;
  uint32_t size_;
  uint32_t magic_;
  uint32_t start_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_TILES_H_
