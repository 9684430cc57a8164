// The loops that move bytes and check indices. They know element widths, never dtypes.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Bytes = hn::ScalableTag<uint8_t>;
using Bytes16 = hn::Full128<uint8_t>;
using Wide = hn::ScalableTag<int64_t>;

constexpr int64_t kLine = 64;
// From here on a row is worth a call that aligns its stores.
constexpr int64_t kLongRow = 2048;
// Up to here, masking every vector of a row is cheaper than mispredicting where its values end.
constexpr int64_t kLongestMaskedRow = 512;
// Ones and then zeros: the mask of any row is a window of it.
constexpr auto kMasks = [] {
  std::array<std::byte, 2 * kLongestMaskedRow> masks = {};
  std::fill_n(masks.begin(), kLongestMaskedRow, std::byte{0xff});
  return masks;
}();

template <class D>
HWY_INLINE int64_t LaneCount(D d) {
  return static_cast<int64_t>(hn::Lanes(d));
}

HWY_INLINE hn::Vec<Wide> LoadIndices(Indices indices, int64_t i) {
  if (indices.wide) return hn::LoadU(Wide(), static_cast<const int64_t*>(indices.data) + i);
  const hn::Rebind<int32_t, Wide> narrow;
  return hn::PromoteTo(Wide(), hn::LoadU(narrow, static_cast<const int32_t*>(indices.data) + i));
}

int64_t SkipGoodOffsets(Indices offsets, int64_t begin, int64_t end, int64_t total) {
  const Wide d;
  int64_t i = begin;
  for (; i + LaneCount(d) <= end; i += LaneCount(d)) {
    const auto value = LoadIndices(offsets, i);
    const auto falls = hn::Lt(value, LoadIndices(offsets, i - 1));
    if (!hn::AllFalse(d, hn::Or(falls, hn::Gt(value, hn::Set(d, total))))) break;
  }
  return i;
}

template <class D>
HWY_INLINE hn::Vec<D> Get(D d, const std::byte* from) {
  return hn::LoadU(d, reinterpret_cast<const uint8_t*>(from));
}

template <bool kStream, class D>
HWY_INLINE void Put(D d, hn::Vec<D> bytes, std::byte* to) {
  if constexpr (kStream) {
    hn::Stream(bytes, d, reinterpret_cast<uint8_t*>(to));
  } else {
    hn::StoreU(bytes, d, reinterpret_cast<uint8_t*>(to));
  }
}

int64_t BytesToLine(const std::byte* at) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(at) % kLine);
}

// Streams only whole lines: one that is partly streamed and partly stored goes to memory twice.
void Copy(std::byte* to, const std::byte* from, int64_t bytes, bool stream) {
  int64_t at = 0;
  if (stream && bytes >= 4 * kLine) {
    const Bytes d;
    at = BytesToLine(to);
    if (at != 0) memcpy(to, from, at);
    for (; at + kLine <= bytes; at += kLine) {
      for (int64_t i = at; i < at + kLine; i += LaneCount(d))
        Put<true>(d, Get(d, from + i), to + i);
    }
  }
  if (at != bytes) memcpy(to + at, from + at, bytes - at);
}

void Zero(std::byte* to, int64_t bytes, bool stream) {
  int64_t at = 0;
  if (stream && bytes >= 4 * kLine) {
    const Bytes d;
    at = BytesToLine(to);
    if (at != 0) memset(to, 0, at);
    for (const int64_t end = bytes - (bytes - at) % kLine; at < end; at += LaneCount(d)) {
      Put<true>(d, hn::Zero(d), to + at);
    }
  }
  if (at != bytes) memset(to + at, 0, bytes - at);
}

// The ways to write a row, of which WithRowWriter picks one for all the rows of a call.

// Rows of kBytes to 2 * kBytes - 1: two moves, which overlap.
template <int kBytes>
struct ShortRows {
  HWY_INLINE void Copy(std::byte* to, const std::byte* from) const {
    memcpy(to, from, kBytes);
    if (bytes != kBytes) memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
  HWY_INLINE void Zero(std::byte* to) const {
    memset(to, 0, kBytes);
    memset(to + bytes - kBytes, 0, kBytes);
  }
  HWY_INLINE void Pad(std::byte* to, const std::byte* from, int64_t used,
                      int64_t /*readable*/) const {
    Zero(to);
    for (int64_t i = 0; i < used; ++i) to[i] = from[i];
  }

  int64_t bytes;
};

// Rows of at least one vector; the last vector may overlap the one before.
template <class D, bool kStream>
struct VectorRows {
  HWY_INLINE void Copy(std::byte* to, const std::byte* from) const {
    const D d;
    const int64_t step = LaneCount(d);
    int64_t at = 0;
    for (; at + 2 * step <= bytes; at += 2 * step) {
      Put<kStream>(d, Get(d, from + at), to + at);
      Put<kStream>(d, Get(d, from + at + step), to + at + step);
    }
    if (at + step < bytes) Put<kStream>(d, Get(d, from + at), to + at);
    if (at < bytes) Put<kStream>(d, Get(d, from + bytes - step), to + bytes - step);
  }

  HWY_INLINE void Zero(std::byte* to) const {
    const D d;
    const int64_t last = bytes - LaneCount(d);
    for (int64_t at = 0; at < last; at += LaneCount(d)) Put<kStream>(d, hn::Zero(d), to + at);
    Put<kStream>(d, hn::Zero(d), to + last);
  }

  // Copies `used` bytes and clears the rest. May read all of the `readable` bytes at `from`.
  HWY_INLINE void Pad(std::byte* to, const std::byte* from, int64_t used, int64_t readable) const {
    const D d;
    const int64_t step = LaneCount(d);
    if (HWY_UNLIKELY(readable < bytes)) {
      if (used != 0) memcpy(to, from, used);
      memset(to + used, 0, bytes - used);
      return;
    }
    const int64_t last = bytes - step;
    const auto masked = [&](int64_t at, int64_t kept) HWY_ATTR {
      const auto mask = Get(d, kMasks.data() + kLongestMaskedRow - kept);
      Put<kStream>(d, hn::And(mask, Get(d, from + at)), to + at);
    };
    if (bytes <= kLongestMaskedRow) {
      for (int64_t at = 0; at < last; at += step) masked(at, used - at);
      return masked(last, used - last);
    }
    int64_t at = 0;
    for (; at < last && at + step <= used; at += step) Put<kStream>(d, Get(d, from + at), to + at);
    if (at < last) masked(at, used - at);
    for (at += step; at < last; at += step) Put<kStream>(d, hn::Zero(d), to + at);
    masked(last, std::max<int64_t>(used - last, 0));
  }

  int64_t bytes;
};

struct LongRows {
  void Copy(std::byte* to, const std::byte* from) const {
    HWY_NAMESPACE::Copy(to, from, bytes, stream);
  }
  void Zero(std::byte* to) const { HWY_NAMESPACE::Zero(to, bytes, stream); }
  void Pad(std::byte* to, const std::byte* from, int64_t used, int64_t /*readable*/) const {
    HWY_NAMESPACE::Copy(to, from, used, stream);
    HWY_NAMESPACE::Zero(to + used, bytes - used, stream);
  }

  int64_t bytes;
  bool stream;
};

template <typename Loop>
HWY_INLINE void WithRowWriter(const std::byte* to, int64_t bytes, bool stream, const Loop& loop) {
  const uintptr_t alignment = reinterpret_cast<uintptr_t>(to) | static_cast<uintptr_t>(bytes);
  if (stream && alignment % hn::Lanes(Bytes()) == 0) return loop(VectorRows<Bytes, true>{bytes});
  if (stream && alignment % 16 == 0) return loop(VectorRows<Bytes16, true>{bytes});
  if (bytes >= kLongRow) return loop(LongRows{bytes, stream});
  if (bytes >= LaneCount(Bytes())) return loop(VectorRows<Bytes, false>{bytes});
  if (bytes >= 16) return loop(VectorRows<Bytes16, false>{bytes});
  if (bytes >= 8) return loop(ShortRows<8>{bytes});
  if (bytes >= 4) return loop(ShortRows<4>{bytes});
  if (bytes >= 2) return loop(ShortRows<2>{bytes});
  return loop(ShortRows<1>{1});
}

void CopyRows(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride,
              int64_t rows, int64_t row_bytes, bool stream) {
  // Rows with gaps between them must not share a line with what others write there.
  if (to_stride != row_bytes && (BytesToLine(to) | to_stride | row_bytes) % kLine != 0) {
    if (stream && row_bytes >= kLongRow) {
      for (int64_t i = 0; i < rows; ++i) {
        Copy(to + i * to_stride, from + i * from_stride, row_bytes, true);
      }
      return;
    }
    stream = false;
  }
  WithRowWriter(to, row_bytes, stream, [=](auto writer) HWY_ATTR {
    // The processor does not fetch ahead well for rows of a few lines with gaps between them.
    constexpr int64_t kRowsAhead = 16;
    const bool fetches = writer.bytes >= kLine && writer.bytes < kLongRow &&
                         from_stride != writer.bytes && from_stride != 0;
    const int64_t fetch_bytes = fetches ? writer.bytes : 0;
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t ahead = (i + kRowsAhead) * from_stride;
      for (int64_t at = 0; at < fetch_bytes; at += kLine) Prefetch(from, ahead + at);
      writer.Copy(to + i * to_stride, from + i * from_stride);
    }
  });
}

bool GatherRows(std::byte* to, const Lookup& shared, int64_t begin, int64_t end, bool stream) {
  bool good = true;
  WithRowWriter(to, shared.row_bytes, stream, [&](auto writer) HWY_ATTR {
    const Lookup lookup = shared;  // A copy, which stores of bytes cannot alias.
    const int64_t fetch_end = lookup.ahead == 0 ? 0 : lookup.ids.count - lookup.ahead;
    // The processor's own prefetcher takes over within a long row.
    const int64_t fetch_bytes = std::min(writer.bytes, kLongRow);
    const bool straddles = (reinterpret_cast<uintptr_t>(lookup.table) | writer.bytes) % kLine != 0;
    const auto fetch = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
      const std::byte* next = lookup.Row(lookup.ids[i]);
      for (int64_t at = 0; at < fetch_bytes; at += kLine) Prefetch(next, at);
      if (straddles) Prefetch(next, fetch_bytes - 1);
    };
    // Any other range's first rows were fetched at the end of the range before it.
    for (int64_t i = 1; begin == 0 && i < std::min(lookup.ahead, end); ++i) fetch(i);
    std::byte* row = to;
    for (int64_t i = begin, last = end; i < last; ++i, row += writer.bytes) {
      if (i < fetch_end) fetch(i + lookup.ahead);
      const int64_t id = lookup.ids[i];
      if (HWY_LIKELY(lookup.IsRow(id))) {
        writer.Copy(row, lookup.Row(id));
      } else if (lookup.IsPadding(id)) {
        writer.Zero(row);
      } else {
        good = false;
        return;
      }
    }
  });
  return good;
}

void PadRows(std::byte* to, const Segments& shared, int64_t begin, int64_t end, int64_t row_bytes,
             bool stream) {
  WithRowWriter(to, row_bytes, stream, [&](auto writer) HWY_ATTR {
    const Segments segments = shared;  // A copy, which stores of bytes cannot alias.
    std::byte* row = to;
    int64_t start = segments.offsets[begin] * segments.element_bytes;
    for (int64_t i = begin, last = end; i < last; ++i, row += writer.bytes) {
      const int64_t next = segments.offsets[i + 1] * segments.element_bytes;
      writer.Pad(row, segments.values + start, std::min(next - start, writer.bytes),
                 segments.value_bytes - start);
      start = next;
    }
  });
}

const MoveLoops* Table() {
  static const MoveLoops kLoops = {.target = hwy::TargetName(HWY_TARGET),
                                   .skip_good_offsets = SkipGoodOffsets,
                                   .copy = Copy,
                                   .zero = Zero,
                                   .copy_rows = CopyRows,
                                   .pad_rows = PadRows,
                                   .gather_rows = GatherRows};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const MoveLoops& BestMoveLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

void FinishStreaming(bool stream) {
  if (stream) hwy::FlushStream();
}

}  // namespace tensord::cpu
#endif
