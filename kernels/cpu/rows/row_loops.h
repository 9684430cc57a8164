// The inner loops of the ragged operators, of quantised rows and of Nearest; loops.h says how such
// loops are built and chosen.
#ifndef TENSORD_KERNELS_CPU_ROWS_ROW_LOOPS_H_
#define TENSORD_KERNELS_CPU_ROWS_ROW_LOOPS_H_

#include <array>
#include <cstdint>

#include "kernels/cpu/loops.h"
#include "kernels/graph/primitives/quantized_rows.h"

namespace tensord::cpu {

// The longest run that a loop adds up in its own precision.
inline constexpr int64_t kRunElements = 2048;

struct Extremes {
  float lowest;
  float highest;
};

struct RowLoops {
  // Both are NaN if any element is. `count` is at least 1.
  Extremes (*extremes)(const float* x, int64_t count);
  // y = exp(x - shift) * factor. Returns the sum of y.
  float (*exponentials)(float* y, const float* x, int64_t count, float shift, float factor);
  // The segments from `begin` to before `end`, of which none is longer than a run. Writes only to
  // their part of y.
  void (*softmax)(float* y, const float* x, Indices offsets, int64_t begin, int64_t end);
  // One code in each byte.
  void (*quantize)(uint8_t* codes, const float* x, int64_t count, const RowCoding& coding);

  // For a quantised table, by [bits == 4][is the maximum]. They give float32.
  std::array<std::array<BagLoop, 2>, 2> quantized_bag;
  // For float32 rows that follow one another, whose ids are not read; by [is the maximum].
  std::array<BagLoop, 2> adjacent_bag;
};

// Rows of a table, or some columns of them.
template <typename Real>
struct RowTile {
  static constexpr int64_t kMostRows = 48;

  const Real* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;  // At most a run.
};

// Queries side by side, one in each lane.
struct QueryPanel {
  static constexpr int64_t kMostLanes = 32;

  const float* data;  // [columns, lanes].
  // Each of these has an element for each lane.
  const float* factors;
  const float* bars;
};

// Adds to totals[i] the dot product of row i and `query`, or minus their squared distance. With no
// query, each row stands in for it.
template <typename Real>
using MeritLoop = void (*)(double* totals, const RowTile<Real>& tile, const Real* query,
                           bool distance);

// Each loop treats all rows alike, wherever they lie, so that equal rows tie.
struct NearestLoops {
  MeritLoop<float> float32;
  MeritLoop<double> float64;

  int64_t panel_lanes;
  // Sets merits [kMostRows, lanes] to the same, times the row's and the query's factor. Bit j of
  // hits[i] is set unless that merit is less than its bar, and bit i of the result if any of those
  // is.
  uint64_t (*panel)(float* merits, uint32_t* hits, const RowTile<float>& tile,
                    const float* row_factors, const QueryPanel& panel, bool distance);
};

const RowLoops& BestRowLoops();
const NearestLoops& BestNearestLoops();

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_ROWS_ROW_LOOPS_H_
