#include "kernels/cpu/movement/transpose.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/movement/transpose.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Shuffles are cheap only within 16 bytes, so each half of a vector holds a square of its own.
using Bytes = hn::CappedTag<uint8_t, 32>;
using Half = hn::Full128<uint8_t>;
constexpr int64_t kSquares = hn::MaxLanes(Bytes()) / 16;

template <class D>
HWY_INLINE hn::Vec<D> LoadSquares(D d, const std::byte* from, int64_t apart) {
  const auto first = hn::LoadU(Half(), reinterpret_cast<const uint8_t*>(from));
  if constexpr (hn::MaxLanes(D()) == 16) {
    return first;
  } else {
    return hn::Combine(d, hn::LoadU(Half(), reinterpret_cast<const uint8_t*>(from + apart)), first);
  }
}

template <typename Word>
HWY_INLINE void TransposeBlock(std::byte* to, int64_t to_stride, const std::byte* from,
                               int64_t from_stride) {
  constexpr int kSide = 16 / sizeof(Word);
  const hn::Repartition<Word, Bytes> d;
  hn::Vec<decltype(d)> rows[kSide];
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) {
    rows[i] = hn::BitCast(d, LoadSquares(Bytes(), from + i * from_stride, kSide * from_stride));
  }
  // Each perfect shuffle rotates the bits of (row, column) by one.
  HWY_UNROLL(4)
  for (int turned = 1; turned < kSide; turned *= 2) {
    hn::Vec<decltype(d)> next[kSide];
    HWY_UNROLL(8)
    for (int i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kSide; ++i) rows[i] = next[i];
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) {
    hn::StoreU(hn::BitCast(Bytes(), rows[i]), Bytes(),
               reinterpret_cast<uint8_t*>(to + i * to_stride));
  }
}

// The last block of a row or a column may overlap the one before.
template <typename Word>
void Transpose(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride,
               int64_t rows, int64_t columns) {
  constexpr int64_t kWord = sizeof(Word), kColumns = 16 / kWord, kRows = kSquares * kColumns;
  for (int64_t r = 0; r < rows; r += kRows) {
    const int64_t row = std::min(r, rows - kRows);
    for (int64_t c = 0; c < columns; c += kColumns) {
      const int64_t column = std::min(c, columns - kColumns);
      TransposeBlock<Word>(to + column * to_stride + row * kWord, to_stride,
                           from + row * from_stride + column * kWord, from_stride);
    }
  }
}

TransposeLoop ChooseTranspose(int64_t word_bytes) {
  if (word_bytes == 8) return Transpose<uint64_t>;
  if (word_bytes == 4) return Transpose<uint32_t>;
  return word_bytes == 2 ? Transpose<uint16_t> : Transpose<uint8_t>;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(ChooseTranspose);
TransposeLoop BestTransposeLoop(int64_t word_bytes) {
  return HWY_DYNAMIC_DISPATCH(ChooseTranspose)(word_bytes);
}

}  // namespace tensord::cpu
#endif
