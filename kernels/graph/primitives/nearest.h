// The search for the best rows of a table, and the lists of them that both back ends keep.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_NEAREST_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_NEAREST_H_

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord {

enum class Metric : uint8_t { kDot, kCosine, kL2 };

// For each query, the k rows with the largest dot product or cosine (0 beside a vector of zeros),
// or the smallest Euclidean distance: the best first, and of equal ones the lower id. NaN counts as
// the largest value. Equal rows get equal scores. Where too few rows are left, the id is -1 and the
// score -infinity, or infinity for kL2.
// Inputs: w [rows, width], floats; queries [n, width], float64 if w is and else float32; exclude
// [n, any], int64, each row rising, whose ids that query leaves out.
// Outputs: scores [n, k], of the queries' dtype; ids [n, k], int64. k is at most `rows`.
struct Nearest {
  static constexpr std::string_view kName = "nearest";
  static constexpr int kTable = 0, kQueries = 1, kExclude = 2;
  static constexpr int kScores = 0, kRowIds = 1;

  Metric metric = Metric::kDot;

  std::string Describe() const {
    constexpr const char* kNames[] = {"dot", "cosine", "l2"};
    return kNames[static_cast<int>(metric)];
  }
};

// A row and its merit, which is higher for better rows: the score, or minus the squared distance.
struct alignas(16) Neighbor {
  uint64_t rank;  // The merit, as a number that sorts alike; 0 for no row at all.
  int64_t id;

  static TENSORD_HOST_DEVICE Neighbor None() { return {0, -1}; }

  static TENSORD_HOST_DEVICE Neighbor Of(Metric metric, double merit, int64_t id) {
    if (std::isnan(merit)) return {metric == Metric::kL2 ? 1 : ~uint64_t{0}, id};
    const auto bits = BitCast<uint64_t>(merit + 0.0);
    return {bits >> 63 != 0 ? ~bits : bits | uint64_t{1} << 63, id};
  }

  // A row whose merit is less than this cannot beat this one.
  TENSORD_HOST_DEVICE double merit() const {
    if (rank == 0) return -INFINITY;
    return BitCast<double>(rank >> 63 != 0 ? rank ^ uint64_t{1} << 63 : ~rank);
  }

  TENSORD_HOST_DEVICE double Score(Metric metric) const {
    return metric == Metric::kL2 ? sqrt(0.0 - merit()) : merit();
  }

  TENSORD_HOST_DEVICE bool Beats(const Neighbor& other) const {
    return rank != other.rank ? rank > other.rank : id < other.id;
  }
};

// `heap` has its worst entry first, and begins as all None. `entry` takes the worst one's place.
TENSORD_HOST_DEVICE void ReplaceWorst(Neighbor* heap, int64_t size, Neighbor entry) {
  int64_t at = 0;
  for (int64_t child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size) child += heap[child].Beats(heap[child + 1]) ? 1 : 0;
    if (!entry.Beats(heap[child])) break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = entry;
}

// Leaves a heap of size - 1.
TENSORD_HOST_DEVICE Neighbor TakeWorst(Neighbor* heap, int64_t size) {
  const Neighbor worst = heap[0];
  ReplaceWorst(heap, size - 1, heap[size - 1]);
  return worst;
}

// Keeps `entry` if it is among the best so far, and not one of the `count` rising ids to exclude.
TENSORD_HOST_DEVICE void Offer(Neighbor* heap, int64_t size, Neighbor entry, const int64_t* exclude,
                               int64_t count) {
  if (!entry.Beats(heap[0])) return;
  int64_t low = 0;
  for (int64_t high = count; low < high;) {
    const int64_t middle = (low + high) >> 1;
    if (exclude[middle] < entry.id) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (low == count || exclude[low] != entry.id) ReplaceWorst(heap, size, entry);
}

// What a dot product is multiplied by, for each of its two vectors, to give their cosine.
template <typename Real>
TENSORD_HOST_DEVICE Real InverseNorm(Real squares) {
  return squares == 0 ? Real{0} : 1 / std::sqrt(squares);
}

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_NEAREST_H_
