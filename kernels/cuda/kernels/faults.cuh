// Reading a client's ids and offsets, and reporting the bad ones.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_FAULTS_H_
#define TENSORD_KERNELS_CUDA_KERNELS_FAULTS_H_

#include "kernels/cuda/kernels/tiles.cuh"

namespace tensord::cuda {

// The same in every thread, as long as `step` is not past the one whose faults the kernel reports.
// Every thread of every kernel calls this or Skipped before it touches global memory or returns.
TENSORD_DEVICE bool FaultBefore(int step, const FaultSlot& slot) {
  AwaitEarlierKernels();
  return step > 0 && slot.key != nullptr && Load(slot.key) < FaultKey(step, false, 0);
}

TENSORD_DEVICE bool Skipped(const Guard& guard) { return FaultBefore(guard.step, guard.slot); }

TENSORD_DEVICE void Raise(const Guard& guard, bool in_ids, int64_t position) {
  const uint64_t key = FaultKey(guard.step, in_ids, position);
  // Millions of bad ids must not queue for one address, least of all for the host's.
  if (key >= *static_cast<volatile uint64_t*>(guard.slot.key)) return;
  if (atomicMin(reinterpret_cast<unsigned long long*>(guard.slot.key), key) == kNoFault) {
    *guard.slot.raised = 1;
  }
}

TENSORD_DEVICE int64_t At(const Indices& indices, int64_t i) {
  return indices.wide ? LoadReadOnly(As<int64_t>(indices.data) + i)
                      : LoadReadOnly(As<int32_t>(indices.data) + i);
}

// An index on its way from memory. Widening an int32 where it is loaded would wait for it there.
class PendingIndex {
 public:
  TENSORD_DEVICE void Request(const Indices& indices, int64_t i) {
    const int32_t* from = As<int32_t>(indices.data) + (indices.wide ? 2 * i : i);
    low_ = LoadReadOnly(from);
    high_ = LoadReadOnly(indices.wide ? from + 1 : from);
  }
  TENSORD_DEVICE int64_t Get(const Indices& indices) const {
    return int64_t{indices.wide ? high_ : low_ >> 31} << 32 | static_cast<uint32_t>(low_);
  }

 private:
  int32_t low_ = 0;
  int32_t high_ = 0;
};

// values[n] = At(base + ahead(n)), with all the loads in flight at once.
template <int kCount, typename Ahead>
TENSORD_DEVICE void LoadIndices(const Indices& indices, int64_t base, Ahead ahead,
                                int64_t (&values)[kCount]) {
  if (indices.wide) {
    const int64_t* from = As<int64_t>(indices.data) + base;
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) values[n] = LoadReadOnly(from + ahead(n));
  } else {
    const int32_t* from = As<int32_t>(indices.data) + base;
    TENSORD_UNROLL
    for (int n = 0; n < kCount; ++n) values[n] = LoadReadOnly(from + ahead(n));
  }
}

TENSORD_DEVICE bool InTable(const Lookup& lookup, int64_t id) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(lookup.rows);
}

// Whether the id is neither padding nor bad.
TENSORD_DEVICE bool Chooses(const Lookup& lookup, int64_t id) {
  return InTable(lookup, id) & (id != lookup.padding.id);
}

// Reports the first bad id among begin, begin + stride and so on.
TENSORD_DEVICE void CheckIds(const Lookup& lookup, int64_t begin, int64_t end, int64_t stride,
                             const Guard& guard) {
  TENSORD_NO_UNROLL
  for (int64_t i = begin; i < end; i += stride) {
    const int64_t id = At(lookup.ids, i);
    if (!InTable(lookup, id) && !lookup.padding.Matches(id)) return Raise(guard, true, i);
  }
}

// Every thread of the grid calls this, and checks its share.
TENSORD_DEVICE void CheckOffsets(const Indices& offsets, int64_t total, bool exact_end,
                                 const Guard& guard) {
  TENSORD_NO_UNROLL
  for (int64_t i = ThreadInGrid(); i < offsets.count; i += ThreadsInGrid()) {
    const int64_t previous = At(offsets, i == 0 ? 0 : i - 1);
    if (OffsetIsBad(i, offsets.count, At(offsets, i), previous, total, exact_end)) {
      return Raise(guard, false, i);
    }
  }
}

struct Range {
  int64_t begin;
  int64_t end;
};

// Empty if the offsets are bad, which CheckOffsets reports.
TENSORD_DEVICE Range Segment(int64_t begin, int64_t end, int64_t total) {
  const auto last = static_cast<uint64_t>(end);
  const bool good = static_cast<uint64_t>(begin) <= last && last <= static_cast<uint64_t>(total);
  return good ? Range{begin, end} : Range{0, 0};
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_FAULTS_H_
