// How the threads of a LineLayout's team find their elements and join their results.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_TEAMS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_TEAMS_H_

#include "kernels/cuda/kernels/line_parameters.h"
#include "kernels/cuda/kernels/tiles.cuh"

namespace tensord::cuda {

inline constexpr uint32_t kTeamWarp = 32;

// A thread's part in a team. One that has no line still takes part in every join.
struct LineSeat {
  // `first_team` is the block's.
  TENSORD_DEVICE LineSeat(const LineLayout& layout, int64_t first_team)
      : lane(static_cast<int>((threadIdx.x & ((1U << layout.team_shift) - 1)) >>
                              layout.column_shift)),
        lanes(1 << (layout.team_shift - layout.column_shift)) {
    int64_t team = first_team + (threadIdx.x >> layout.team_shift);
    const bool has_team = team < layout.teams;
    if (layout.backwards && has_team) team = layout.teams - 1 - team;
    const int64_t slice = layout.tiles.value == 1 ? team : Divide(team, layout.tiles);
    const int64_t column = ((team - slice * layout.tiles.value) << layout.column_shift) +
                           (threadIdx.x & ((1U << layout.column_shift) - 1));
    outer = layout.chunks.value == 1 ? slice : Divide(slice, layout.chunks);
    first = (slice - outer * layout.chunks.value) * layout.chunk;
    line = outer * layout.length * layout.inner + column;
    result = slice * layout.inner + column;
    const bool has_line = has_team && column < layout.inner;
    count = has_line ? static_cast<int>(Least(layout.chunk, layout.length - first)) : 0;
  }

  TENSORD_DEVICE bool leads() const { return lane == 0 && count > 0; }

  int lane;
  int lanes;
  int count;  // Of the chunk's elements.
  int64_t outer;
  int64_t first;   // The chunk's position along the line.
  int64_t line;    // Where the line begins in the operand.
  int64_t result;  // Its place in an array [outer, chunks, inner].
};

// Every thread of a block makes the same number of calls.
template <typename Body>
TENSORD_DEVICE void ForEachSeat(const LineLayout& layout, Body body) {
  const int64_t per_block = blockDim.x >> layout.team_shift;
  TENSORD_NO_UNROLL
  for (int64_t team = blockIdx.x * per_block; team < layout.teams; team += gridDim.x * per_block) {
    body(LineSeat(layout, team));
  }
}

// Calls visit(n, j, x[j * stride]) for this thread's positions j in the chunk, rising. n, which is
// below kLineLoads, is a constant once the loop is unrolled.
template <typename T, typename Visitor>
TENSORD_DEVICE void ForEachElement(const LineSeat& seat, const T* x, int64_t stride,
                                   Visitor visit) {
  constexpr int kLoads = sizeof(T) == 4 ? 2 * kLineLoads : kLineLoads;
  const int64_t step = seat.lanes * stride;
  int64_t at = seat.lane * stride;
  TENSORD_NO_UNROLL
  for (int begin = seat.lane; begin < seat.count; begin += kLoads * seat.lanes) {
    T loaded[kLoads] = {};
    TENSORD_UNROLL
    for (int n = 0; n < kLoads; ++n, at += step) {
      if (begin + n * seat.lanes < seat.count) loaded[n] = Load(x + at);
    }
    TENSORD_UNROLL
    for (int n = 0; n < kLoads; ++n) {
      const int j = begin + n * seat.lanes;
      if (j < seat.count) visit(n % kLineLoads, j, loaded[n]);
    }
  }
}

// `value` of the thread at `source` in this warp.
template <typename V>
TENSORD_DEVICE V FromLane(V value, uint32_t source) {
  using Words =
      Pack<std::conditional_t<sizeof(V) % 8 == 0, uint64_t, uint32_t>, (sizeof(V) + 4) / 8>;
  auto words = BitCast<Words>(value);
  TENSORD_UNROLL
  for (auto& word : words.lanes) word = __shfl_sync(~0U, word, source);
  return BitCast<V>(words);
}

// Calls visit(warp, value) with the value of this thread's counterpart in each warp of its team,
// which has several.
template <typename V, typename Visitor>
TENSORD_DEVICE void AcrossWarps(const LineLayout& layout, V value, Visitor visit) {
  using Words = Pack<uint32_t, sizeof(V) / 4>;
  auto& shared = Shared<Pack<Words, kBlock>>().lanes;
  const uint32_t team = 1U << layout.team_shift;
  const uint32_t first = (threadIdx.x & ~(team - 1)) + threadIdx.x % kTeamWarp;
  shared[threadIdx.x] = BitCast<Words>(value);
  __syncthreads();
  TENSORD_NO_UNROLL
  for (uint32_t warp = 0; warp < team / kTeamWarp; ++warp) {
    visit(warp, BitCast<V>(shared[first + warp * kTeamWarp]));
  }
  __syncthreads();
}

// The join of the values of all the lanes of a line, in each of them. `join` is commutative.
template <int kThreads = kBlock, typename V, typename Join>
TENSORD_DEVICE V JoinLanes(const LineLayout& layout, V value, Join join) {
  const uint32_t team = 1U << layout.team_shift;
  const uint32_t columns = 1U << layout.column_shift;
  const uint32_t own = threadIdx.x % kTeamWarp;
  const auto join_within = [&](uint32_t span) {
    if (columns == 1 && span >= kTeamWarp) {
      TENSORD_UNROLL
      for (uint32_t gap = 1; gap < kTeamWarp; gap *= 2)
        value = join(value, FromLane(value, own ^ gap));
      return;
    }
    TENSORD_NO_UNROLL
    for (uint32_t gap = columns; gap < span && gap < kTeamWarp; gap *= 2) {
      value = join(value, FromLane(value, own ^ gap));
    }
  };
  join_within(team);
  if (team <= kTeamWarp) return value;
  // Each warp lists a value for each column, and then every warp joins the team's list.
  using Words = Pack<uint32_t, sizeof(V) / 4>;
  Words* list = Shared<Pack<Words, kThreads>>().lanes + (threadIdx.x & ~(team - 1));
  const uint32_t listed = team / kTeamWarp * columns;
  if (own < columns)
    list[(threadIdx.x & (team - 1)) / kTeamWarp * columns + own] = BitCast<Words>(value);
  __syncthreads();
  value = BitCast<V>(list[own & (listed - 1)]);
  TENSORD_NO_UNROLL
  for (uint32_t i = own + kTeamWarp; i < listed; i += kTeamWarp) {
    value = join(value, BitCast<V>(list[i]));
  }
  __syncthreads();
  join_within(listed);
  return value;
}

// The join of the values of the lanes before this one; sets `total` to that of all.
template <typename V, typename Join>
TENSORD_DEVICE V JoinLanesBefore(const LineLayout& layout, V value, V identity, Join join,
                                 V& total) {
  const uint32_t team = 1U << layout.team_shift;
  const uint32_t columns = 1U << layout.column_shift;
  const uint32_t span = team < kTeamWarp ? team : kTeamWarp;
  const uint32_t own = threadIdx.x % kTeamWarp;
  const uint32_t place = own & (span - 1);
  TENSORD_NO_UNROLL
  for (uint32_t gap = columns; gap < span; gap *= 2) {
    const V other = FromLane(value, (own - gap) % kTeamWarp);
    if (place >= gap) value = join(other, value);
  }
  V before = identity;
  total = value;
  if (columns < span) {
    const V previous = FromLane(value, (own - columns) % kTeamWarp);
    if (place >= columns) before = previous;
    total = FromLane(value, own | (span - columns));
  }
  if (team > kTeamWarp) {
    const uint32_t own_warp = (threadIdx.x & (team - 1)) / kTeamWarp;
    V earlier = identity;
    AcrossWarps(layout, total, [&](uint32_t warp, V other) {
      if (warp == own_warp && warp > 0) earlier = total;
      total = warp == 0 ? other : join(total, other);
    });
    before = join(earlier, before);
  }
  return before;
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_TEAMS_H_
