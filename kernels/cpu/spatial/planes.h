// The vector loops of pooling and resizing, for float32. Each fills one block of the output, and
// gives every element the same bits however the output is cut.
#ifndef TENSORD_KERNELS_CPU_SPATIAL_PLANES_H_
#define TENSORD_KERNELS_CPU_SPATIAL_PLANES_H_

#include "kernels/graph/primitives/pooling.h"
#include "kernels/graph/primitives/resampling.h"

namespace tensord::cpu {

struct PlaneBlock {
  itemwise::Interval rows;  // Counted on through all the planes.
  itemwise::Interval columns;
};

// The floats that PoolBlock keeps on the stack, half of a first cache.
inline constexpr int64_t kPoolTile = 4096;

// The most columns that a block of PoolBlock may have; 0 if it does not take these windows.
int64_t PoolBlockColumns(const PoolWindows& op);
// Writes no positions.
void PoolBlock(const PoolWindows& op, const itemwise::Operands& at, const PlaneBlock& block);

// If both axes have taps, a block has whole rows.
void ResampleBlock(const Resample& op, const itemwise::Operands& at, const PlaneBlock& block);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_SPATIAL_PLANES_H_
