// The vector loops of attention: some queries against one block of keys, all in float32.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_LOOPS_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_LOOPS_H_

#include <cstdint>

#include "kernels/graph/primitives/attention.h"

namespace tensord::cpu {

inline constexpr int64_t kMostBlockKeys = 256;
// Two vectors of the widest target. Scratch memory has room for a whole number of these.
inline constexpr int64_t kWidestKeyPanel = 32;
// How many queries share each load of keys and values.
inline constexpr int64_t kStripQueries = 6;
inline constexpr int64_t kScoreStride = kMostBlockKeys + kWidestKeyPanel;

// A query on its way through the keys. It keeps its largest score so far, and sums that are
// relative to that, which are scaled down whenever a larger one comes.
struct Query {
  const float* elements;
  // Both begin at the block's first key and reach its last. Either may be null.
  const float* bias;
  const uint8_t* kept;
  KeyRange visible;  // Among all the keys. Neither end falls from one query to the next.
  float top;
  float total;
  // Aligned to a cache line, with room for the width rounded up to kWidestKeyPanel.
  float* sums;
  float* result;  // May be `sums`.
};

struct KeyBlock {
  int64_t first;
  int64_t count;  // From 1 to kMostBlockKeys.
  int64_t depth;
  int64_t width;
  const float* keys;
  int64_t key_stride;
  const float* values;
  int64_t value_stride;
  // Those of the block that is likely to come next, with as many rows, to be fetched meanwhile.
  const float* next_keys;  // May be null.
  const float* next_values;

  // Scratch memory, each part on a cache line.
  float* scores;  // [kStripQueries, kScoreStride].
  // [count, depth] and [count, width], with the first's count and the second's width rounded up to
  // kWidestKeyPanel. If null, keys and values are read where they lie, which suits a few queries.
  float* packed_keys;
  float* packed_values;
};

struct AttentionLoops {
  void (*start)(Query* queries, int64_t count, int64_t width);
  // A score that is not kept counts as 0 with op.has_filter, and else as -inf.
  void (*attend)(const Attention& op, const KeyBlock& block, Query* queries, int64_t count);
  void (*finish)(Masking masking, const Query* queries, int64_t count, int64_t width);
};

const AttentionLoops& BestAttentionLoops();

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_ATTENTION_LOOPS_H_
