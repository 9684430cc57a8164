// The inner loops. Each is compiled once for every vector target, and Best*Loops() returns those
// for this processor. They run on one thread; all that does not gain from vector instructions
// stays outside, where it is compiled only once.
//
// With `stream`, a loop writes past the cache where alignment lets it, and the thread must call
// FinishStreaming before another reads the result.
#ifndef TENSORD_KERNELS_CPU_LOOPS_H_
#define TENSORD_KERNELS_CPU_LOOPS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord::cpu {

// The number of T's dtype, by which the tables below are indexed.
template <typename T>
constexpr size_t DTypeIndex() {
  constexpr std::array<bool, kAllDTypes.size()> kIs = {
      std::is_same_v<T, float>,    std::is_same_v<T, double>,   std::is_same_v<T, Float16>,
      std::is_same_v<T, BFloat16>, std::is_same_v<T, int8_t>,   std::is_same_v<T, int16_t>,
      std::is_same_v<T, int32_t>,  std::is_same_v<T, int64_t>,  std::is_same_v<T, uint8_t>,
      std::is_same_v<T, uint16_t>, std::is_same_v<T, uint32_t>, std::is_same_v<T, uint64_t>,
      std::is_same_v<T, bool>};
  size_t index = 0;
  while (!kIs[index]) ++index;
  return index;
}

// Ids or offsets, of int32 or int64.
struct Indices {
  const void* data = nullptr;
  int64_t count = 0;
  bool wide = false;

  int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

// A table and ids. A loop checks each id as it uses it, which spares a pass over them.
struct Lookup {
  const std::byte* table = nullptr;
  int64_t rows = 0;
  int64_t row_bytes = 0;
  Indices ids;
  bool has_padding = false;
  int64_t padding = -1;  // With no padding id, -1, which is no row either.
  int64_t ahead = 0;     // How many ids ahead gather_rows fetches rows; 0 for not at all.

  bool IsRow(int64_t id) const {
    return static_cast<uint64_t>(id) < static_cast<uint64_t>(rows) && id != padding;
  }
  bool IsPadding(int64_t id) const { return has_padding && id == padding; }

  // Takes any id, so the address is fit only for a prefetch unless IsRow(id).
  const std::byte* Row(int64_t id) const {
    return reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(table) +
                                              static_cast<uintptr_t>(id) *
                                                  static_cast<uintptr_t>(row_bytes));
  }
};

// `at` may be any address at all.
[[gnu::always_inline]] inline void Prefetch(const std::byte* at, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + offset));
}

// Values, and offsets that have been checked against them.
struct Segments {
  const std::byte* values = nullptr;
  int64_t value_bytes = 0;  // Of all the values.
  int64_t element_bytes = 0;
  Indices offsets;
};

struct MoveLoops {
  const char* target;  // "AVX2".

  // A position up to which, from `begin` (at least 1), no offset falls or passes `total`.
  int64_t (*skip_good_offsets)(Indices offsets, int64_t begin, int64_t end, int64_t total);

  void (*copy)(std::byte* to, const std::byte* from, int64_t bytes, bool stream);
  void (*zero)(std::byte* to, int64_t bytes, bool stream);
  // Strides are in bytes.
  void (*copy_rows)(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride,
                    int64_t rows, int64_t row_bytes, bool stream);
  // Each of these writes rows side by side, the first of them at `to`.
  void (*pad_rows)(std::byte* to, const Segments& segments, int64_t begin, int64_t end,
                   int64_t row_bytes, bool stream);
  // Returns false at a bad id.
  bool (*gather_rows)(std::byte* to, const Lookup& lookup, int64_t begin, int64_t end, bool stream);
};

// Converts `count` elements as ConvertElement does.
using ConvertLoop = void (*)(void* to, const void* from, int64_t count);

// For float32 or float64.
struct RealLoops {
  // AffineReal. `to` may equal `from`.
  void (*affine)(const Affine& op, void* to, const void* from, int64_t count, bool stream);
  void (*divide)(void* values, int64_t count, int64_t divisor);
};

struct MathLoops {
  // By [from][to]. Mostly null: other pairs pass through a dtype that has both loops.
  std::array<std::array<ConvertLoop, kAllDTypes.size()>, kAllDTypes.size()> convert;
  RealLoops float32;
  RealLoops float64;
  double (*largest_magnitude)(const double* values, int64_t count);
};

// What GatherReduce adds in.
template <typename T>
using Accumulator =
    std::conditional_t<kIsFloat<T>, std::conditional_t<sizeof(T) == 8, double, float>,
                       std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <typename Sum>
inline constexpr Sum kLowestAccumulator =
    std::numeric_limits<Sum>::has_infinity ? -std::numeric_limits<Sum>::infinity()
                                           : std::numeric_limits<Sum>::lowest();

// Some columns of the rows that a bag's ids name.
struct BagColumns {
  Lookup lookup;                  // `table` points at the first of the columns.
  int64_t columns = 0;            // At least 1.
  const void* weights = nullptr;  // One for each id, or null.
  bool reversed = false;          // A maximum is that of the Reversed elements.
  int64_t trailer = 0;  // In a quantised row: how far its scale lies past those columns' start.
};

// Reduces the rows of ids [begin, end), in order, to one row of accumulators. Returns how many
// were not padding, or -1 at a bad id. The maximum of none is kLowestAccumulator.
using BagLoop = int64_t (*)(void* to, const BagColumns& bag, int64_t begin, int64_t end);

// By the table's dtype; null for bool.
struct BagLoops {
  std::array<BagLoop, kAllDTypes.size()> sum;
  std::array<BagLoop, kAllDTypes.size()> max;
  // `sum` for the commonest bags: float32 rows, int64 ids and no weights.
  BagLoop plain_sum;
};

const MoveLoops& BestMoveLoops();
const MathLoops& BestMathLoops();
const BagLoops& BestBagLoops();

void FinishStreaming(bool stream);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_LOOPS_H_
