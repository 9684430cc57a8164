// Primitives that join, pick and place elements of any dtype.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_MOVEMENT_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_MOVEMENT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kernels/graph/primitives/combine.h"
#include "kernels/tensor/element.h"

namespace tensord {

// Copies each input to a box of its own shape in the one output. The inputs have any strides and
// the output's rank, and none is empty; the boxes cover the output exactly once.
struct Join {
  static constexpr std::string_view kName = "join";

  struct Box {
    int64_t corner = 0;    // The flat position of its first element in the output.
    uint32_t flipped = 0;  // Bit i: the input is read backwards along axis i.
  };
  std::vector<Box> boxes;  // One for each input.
};

// An index in [-size, size) as one from 0.
TENSORD_HOST_DEVICE int64_t FromStart(int64_t index, int64_t size) {
  return index + (size & (index >> 63));
}

// y[o, j, i] = x[o, indices[o, j, i], i], where indices are in [-size, size) and broadcast.
// Inputs: x [outer, size, inner], of any strides; indices [outer or 1, n, inner or 1].
// Outputs: y [outer, n, inner].
struct Gather {
  static constexpr std::string_view kName = "gather";
  static constexpr int kData = 0, kIndices = 1;
};

// y = x; then, for j from 0 up, y[o, indices[o, j, i], i] is combined with updates[o, j, i].
// Inputs: x [outer, size, inner]; indices as Gather's; updates [outer, n, inner], not empty.
// Outputs: y like x. It may be x's very memory, and then neither time nor scratch grows with
// `size`.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  static constexpr int kData = 0, kIndices = 1, kUpdates = 2;

  Combine combine = Combine::kSet;

  std::string Describe() const {
    constexpr const char* kNames[] = {"set", "add", "mul", "max", "min"};
    return kNames[static_cast<int>(combine)];
  }
};

// What Scatter leaves in an element. Half floats round after each update, integers wrap, NaN passes
// through kMax and kMin, and on bools kAdd is "or" and kMul "and".
template <typename T>
TENSORD_HOST_DEVICE T Combined(Combine combine, T old, T update) {
  if (combine == Combine::kSet) return update;
  if constexpr (kIsHalf<T>) {
    return ConvertElement<T>(
        Combined(combine, ConvertElement<float>(old), ConvertElement<float>(update)));
  } else if constexpr (std::is_same_v<T, bool>) {
    return combine == Combine::kAdd || combine == Combine::kMax ? old || update : old && update;
  } else {
    using Wide = std::conditional_t<kIsFloat<T>, T, uint64_t>;
    // NOLINTBEGIN(bugprone-signed-char-misuse,misc-redundant-expression): a number, and NaN.
    if (combine == Combine::kAdd)
      return static_cast<T>(static_cast<Wide>(old) + static_cast<Wide>(update));
    if (combine == Combine::kMul)
      return static_cast<T>(static_cast<Wide>(old) * static_cast<Wide>(update));
    const bool wins = combine == Combine::kMax ? update > old : update < old;
    return wins || update != update ? update : old;
    // NOLINTEND(bugprone-signed-char-misuse,misc-redundant-expression)
  }
}

// Inputs: mask [n], bool. Outputs: count [1]; positions [n], which are those of the true elements,
// rising, and then zeros. Both are int64.
struct TruePositions {
  static constexpr std::string_view kName = "true_positions";
  static constexpr int kCount = 0, kPositions = 1;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_MOVEMENT_H_
