// A strip of six queries goes from scores to weights to sums before the next begins, so its scores
// never leave the first cache. Each stage takes all the strip's rows in turn, which gives the
// processor other rows to work on while one waits for its maximum or its sum.
#include "kernels/cpu/contraction/attention_loops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/attention_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "kernels/cpu/contraction/attention_products-inl.h"
#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::attention {
namespace {

// Applies the cap and the masks to the scores in `range`, which begins at a whole panel.
HWY_INLINE void Adjust(const Attention& op, const Query& query, KeyRange range, float* scores) {
  const Floats d;
  const int64_t whole = range.end / kLanes * kLanes;
  for (int64_t j = range.begin; op.softcap > 0 && j < range.end; j += kLanes) {
    const Vector capped = vmath::Tanh(d, hn::Load(d, scores + j));
    hn::Store(hn::Mul(capped, hn::Set(d, op.softcap)), d, scores + j);
  }
  if (const uint8_t* kept = query.kept) {
    const hn::Rebind<int32_t, Floats> words;
    const float dropped = op.has_filter ? 0 : -INFINITY;
    for (int64_t j = range.begin; j < whole; j += kLanes) {
      const auto drops =
          hn::RebindMask(d, hn::Eq(LoadAs<int32_t>(words, kept + j), hn::Zero(words)));
      hn::Store(hn::IfThenElse(drops, hn::Set(d, dropped), hn::Load(d, scores + j)), d, scores + j);
    }
    for (int64_t j = whole; j < range.end; ++j) scores[j] = kept[j] != 0 ? scores[j] : dropped;
  }
  if (const float* bias = query.bias) {
    // Nothing equals NaN.
    const float hiding = op.masking == Masking::kHiding ? -INFINITY : NAN;
    for (int64_t j = range.begin; j < whole; j += kLanes) {
      const Vector added = hn::LoadU(d, bias + j);
      const Vector sum = hn::Add(hn::Load(d, scores + j), added);
      hn::Store(hn::IfThenElse(hn::Eq(added, hn::Set(d, hiding)), added, sum), d, scores + j);
    }
    for (int64_t j = whole; j < range.end; ++j) {
      scores[j] = bias[j] == hiding ? hiding : scores[j] + bias[j];
    }
  }
}

HWY_INLINE Vector Weight(Vector score, Vector top) {
  const Floats d;
  const Vector x = hn::Sub(score, top);
  const auto [biased, rest] = vmath::internal::Reduce(d, x);
  // A weight this small adds nothing, and its products would be subnormal, which is slow.
  return hn::IfThenZeroElse(
      hn::Lt(x, hn::Set(d, -70.0F)),
      hn::Mul(vmath::internal::SmallExp(d, rest), vmath::internal::PowerOfTwo(d, biased)));
}

HWY_NOINLINE void ScaleDown(Query& query, float top, int64_t width) {
  const Floats d;
  const float factor = std::exp(query.top - top);
  query.total *= factor;
  for (int64_t j = 0; j < width; j += kLanes) {
    hn::Store(hn::Mul(hn::Load(d, query.sums + j), hn::Set(d, factor)), d, query.sums + j);
  }
}

HWY_INLINE KeyRange Within(const KeyBlock& block, int64_t begin, int64_t end) {
  return {std::clamp<int64_t>(begin - block.first, 0, block.count),
          std::clamp<int64_t>(end - block.first, 0, block.count)};
}

// Turns the scores of a strip into weights.
void Weigh(const Attention& op, const KeyBlock& block, KeyRange range, Query* queries,
           int64_t rows) {
  const Floats d;
  const int64_t end = WholePanels(range.end);
  for (int64_t r = 0; r < rows; ++r) {
    float* scores = block.scores + r * kScoreStride;
    Adjust(op, queries[r], range, scores);
    const KeyRange seen = Within(block, queries[r].visible.begin, queries[r].visible.end);
    for (int64_t j = range.begin; j < seen.begin; ++j) scores[j] = -INFINITY;
    for (int64_t j = seen.end; j < end; j += kLanes) {
      hn::StoreU(hn::Set(d, -INFINITY), d, scores + j);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    const float* scores = block.scores + r * kScoreStride;
    Query& query = queries[r];
    // Whether a NaN wins here does not matter: its weight is NaN either way.
    Vector most = hn::Set(d, query.top);
    for (int64_t j = range.begin; j < end; j += kPanel) {
      most = hn::Max(most, hn::Max(hn::Load(d, scores + j), hn::Load(d, scores + j + kLanes)));
    }
    const float top = hn::ReduceMax(d, most);
    if (query.total != 0 && top != query.top) ScaleDown(query, top, block.width);
    query.top = top;
  }
  for (int64_t r = 0; r < rows; ++r) {
    float* scores = block.scores + r * kScoreStride;
    const Vector top = hn::Set(d, queries[r].top == -INFINITY ? 0 : queries[r].top);
    Vector total = hn::Zero(d);
    for (int64_t j = range.begin; j < end; j += kPanel) {
      const Vector first = Weight(hn::Load(d, scores + j), top);
      const Vector second = Weight(hn::Load(d, scores + j + kLanes), top);
      hn::Store(first, d, scores + j);
      hn::Store(second, d, scores + j + kLanes);
      total = hn::Add(total, hn::Add(first, second));
    }
    queries[r].total += hn::ReduceSum(d, total);
  }
}

void AttendStrip(const Attention& op, const KeyBlock& block, float scale, Query* queries,
                 int64_t rows) {
  KeyRange range = Within(block, queries[0].visible.begin, queries[rows - 1].visible.end);
  if (range.begin >= range.end) return;
  range.begin -= range.begin % kPanel;
  const auto scores = [&](int64_t r) { return block.scores + r * kScoreStride; };
  if (block.packed_keys == nullptr) {
    for (int64_t r = 0; r < rows; ++r) {
      ScoreByDots(block, range, queries[r].elements, scale, scores(r));
    }
    Weigh(op, block, range, queries, rows);
    for (int64_t r = 0; r < rows; ++r) AddAllValues(block, range, scores(r), queries[r].sums);
    return;
  }
  const int64_t keys = range.end - range.begin;
  Strip strip;
  for (int64_t r = 0; r < rows; ++r) {
    strip.x[r] = queries[r].elements;
    strip.out[r] = scores(r) + range.begin;
  }
  Multiply(strip, rows,
           {block.packed_keys + range.begin * block.depth, block.depth * kPanel, keys, block.depth},
           /*accumulate=*/false);
  Weigh(op, block, range, queries, rows);
  for (int64_t r = 0; r < rows; ++r) {
    strip.x[r] = scores(r) + range.begin;
    strip.out[r] = queries[r].sums;
  }
  Multiply(strip, rows,
           {block.packed_values + range.begin * kPanel, block.count * kPanel, block.width, keys},
           /*accumulate=*/true);
}

HWY_INLINE void Fetch(const float* row, int64_t count) {
  constexpr int64_t kLineFloats = 16;
  for (int64_t i = 0; i < count; i += kLineFloats) hwy::Prefetch(row + i);
}

// The rows of one head lie too far apart for the processor to see the next ones coming. So each
// strip fetches the queries of the next, and its share of the next block.
void Attend(const Attention& op, const KeyBlock& block, Query* queries, int64_t count) {
  const float scale = op.softcap > 0 ? op.scale / op.softcap : op.scale;
  const auto fetch_strip = [&](int64_t first) HWY_ATTR {
    for (int64_t r = first; r < std::min(count, first + kStripQueries); ++r) {
      Fetch(queries[r].elements, block.depth);
      Fetch(queries[r].result, block.width);
    }
  };
  fetch_strip(0);
  int64_t share = 0;
  if (block.packed_keys != nullptr) {
    PackKeys(block, scale);
    PackValues(block);
    if (block.next_keys != nullptr) share = (block.count * kStripQueries + count - 1) / count;
  }
  for (int64_t first = 0, rows = 0, key = 0; first < count; first += rows) {
    rows = count - first == 8 ? 4 : std::min(kStripQueries, count - first);
    fetch_strip(first + rows);
    for (const int64_t end = std::min(block.count, key + share); key < end; ++key) {
      Fetch(block.next_keys + key * block.key_stride, block.depth);
      Fetch(block.next_values + key * block.value_stride, block.width);
    }
    AttendStrip(op, block, scale, queries + first, rows);
  }
}

void Start(Query* queries, int64_t count, int64_t width) {
  const Floats d;
  for (int64_t r = 0; r < count; ++r) {
    queries[r].top = -INFINITY;
    queries[r].total = 0;
    float* sums = queries[r].sums;
    for (int64_t j = 0; j < width; j += kPanel) {
      hn::Store(hn::Zero(d), d, sums + j);
      hn::Store(hn::Zero(d), d, sums + j + kLanes);
    }
  }
}

void Finish(Masking masking, const Query* queries, int64_t count, int64_t width) {
  const Floats d;
  for (int64_t r = 0; r < count; ++r) {
    const float* sums = queries[r].sums;
    float* to = queries[r].result;
    if (GivesZeros(masking, queries[r].total)) {
      std::fill_n(to, width, 0.0F);
      continue;
    }
    const float share = 1 / queries[r].total;
    int64_t j = 0;
    for (; j + kLanes <= width; j += kLanes) {
      hn::StoreU(hn::Mul(hn::Load(d, sums + j), hn::Set(d, share)), d, to + j);
    }
    for (; j < width; ++j) to[j] = sums[j] * share;
  }
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE::attention

namespace tensord::cpu::HWY_NAMESPACE {
namespace {

const AttentionLoops* AttentionTable() {
  static constexpr AttentionLoops kLoops = {attention::Start, attention::Attend, attention::Finish};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AttentionTable);
const AttentionLoops& BestAttentionLoops() { return *HWY_DYNAMIC_DISPATCH(AttentionTable)(); }

}  // namespace tensord::cpu
#endif
