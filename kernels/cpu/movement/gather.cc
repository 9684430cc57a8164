// Gather. Where one index picks a whole contiguous row, rows move as they do in a table lookup;
// otherwise the output is written line by line, an element at a time. Each index is checked as it
// is used, which lets RunSteps leave out a pass over them.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "kernels/cpu/indices.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/movement/box_copy.h"
#include "kernels/cpu/movement/kernels.h"

namespace tensord::cpu {
namespace {

// An axis of the output.
struct Axis {
  int64_t size = 1;
  int64_t from = 0;   // x's stride in bytes, or 0 along the axis that is indexed.
  int64_t index = 0;  // The stride of the indices.
};

struct Source {
  const std::byte* data;
  Indices indices;
  int64_t size;    // Of the axis that is indexed,
  int64_t stride;  // and its stride in bytes.
  int64_t item_bytes;
  std::array<Axis, 3> axes;  // Innermost first, with those of size 1 at the end.
};

Source SourceOf(const Context& context, const Step& step) {
  const View& x = step.inputs[Gather::kData];
  const View& indices = step.inputs[Gather::kIndices];
  const Shape& shape = step.outputs[0].shape;
  const int64_t element = ElementBytes(x.dtype);
  Source source = {.data = context.data(x),
                   .indices = IndicesOf(context, indices),
                   .size = x.shape[1],
                   .stride = x.strides[1] * element,
                   .item_bytes = element};
  int rank = 0;
  int64_t index_stride = 1;
  for (int i = 2; i >= 0; --i) {
    if (i == 2 && indices.shape[2] == 1 && x.strides[2] == 1) {
      source.item_bytes *= shape[2];
    } else if (shape[i] > 1) {
      source.axes[rank++] = {.size = shape[i],
                             .from = i == 1 ? 0 : x.strides[i] * element,
                             .index = indices.shape[i] == 1 ? 0 : index_stride};
    }
    index_stride *= indices.shape[i];
  }
  return source;
}

bool IsInside(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

// Writes `count` items along the innermost axis, the first of which has index number `first`.
// Returns false at a bad index.
using Line = bool (*)(std::byte* to, const Source& source, const std::byte* from, int64_t first,
                      int64_t count, bool stream);

template <typename Word, typename Index>
bool PickAdjacentWords(std::byte* to, const std::byte* from, int64_t size, const Index* indices,
                       int64_t count) {
  const auto pick = [&](int64_t i, int64_t index) {
    if (!IsInside(index, size)) [[unlikely]]
      return false;
    memcpy(to + i * sizeof(Word), from + index * sizeof(Word), sizeof(Word));
    return true;
  };
  // Most clients send no negative index, so the first loop goes only up to one.
  int64_t i = 0;
  while (i + 4 <= count && pick(i, indices[i]) && pick(i + 1, indices[i + 1]) &&
         pick(i + 2, indices[i + 2]) && pick(i + 3, indices[i + 3])) {
    i += 4;
  }
  while (i < count && pick(i, FromStart(indices[i], size))) ++i;
  return i == count;
}

template <typename Word, typename Index>
bool GatherWords(std::byte* to, const Source& source, const std::byte* from, int64_t first,
                 int64_t count, bool /*stream*/) {
  constexpr int64_t kWord = sizeof(Word), kTurn = 256;
  const Index* indices = static_cast<const Index*>(source.indices.data) + first;
  const Axis axis = source.axes[0];
  const int64_t size = source.size;
  const int64_t stride = source.stride;
  if (axis.from == 0 && axis.index == 1 && stride == kWord) {
    // If most of the axis is needed, the next one is fetched meanwhile, a part in each turn.
    const int64_t next = source.axes[1].from;
    const bool fetches = size <= 4 * count;
    const int64_t share = !fetches ? 0 : (count <= kTurn ? size : DivideUp(size * kTurn, count));
    for (int64_t i = 0, at = 0, end = 0; i < count; i += kTurn) {
      end = std::min(size, end + share);
      for (; at < end; at += kLineBytes / kWord) Prefetch(from, next + at * kWord);
      if (!PickAdjacentWords<Word>(to + i * kWord, from, size, indices + i,
                                   std::min(kTurn, count - i))) {
        return false;
      }
    }
    return true;
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = FromStart(indices[i * axis.index], size);
    if (!IsInside(index, size)) return false;
    memcpy(to + i * kWord, from + i * axis.from + index * stride, kWord);
  }
  return true;
}

bool GatherLongItems(std::byte* to, const Source& source, const std::byte* from, int64_t first,
                     int64_t count, bool stream) {
  const Axis axis = source.axes[0];
  const int64_t bytes = source.item_bytes;
  if (axis.from == 0 && axis.index == 1 && source.stride == bytes) {
    const Lookup lookup = {.table = from,
                           .rows = source.size,
                           .row_bytes = bytes,
                           .ids = source.indices,
                           .ahead = RowsAhead(source.size, bytes)};
    // It gives up at a negative index.
    if (BestMoveLoops().gather_rows(to, lookup, first, first + count, stream)) return true;
    FinishStreaming(stream);
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = FromStart(source.indices[first + i * axis.index], source.size);
    if (!IsInside(index, source.size)) return false;
    memcpy(to + i * bytes, from + i * axis.from + index * source.stride, bytes);
  }
  return true;
}

Line ChooseLine(const Source& source) {
  if (!IsWord(source.item_bytes)) return GatherLongItems;
  return VisitWord(source.item_bytes, [&]<typename Word>(Word) -> Line {
    return source.indices.wide ? GatherWords<Word, int64_t> : GatherWords<Word, int32_t>;
  });
}

// Calls visit(item, from, first index, count) for each stretch of the innermost axis in the range.
template <typename Visitor>
void ForEachLine(const Source& source, int64_t begin, int64_t end, Visitor visit) {
  const auto& [inner, middle, outer] = source.axes;
  int64_t i = begin % inner.size;
  int64_t j = begin / inner.size % middle.size;
  int64_t k = begin / inner.size / middle.size;
  for (int64_t item = begin; item < end; i = 0) {
    const int64_t count = std::min(inner.size - i, end - item);
    visit(item, source.data + i * inner.from + j * middle.from + k * outer.from,
          i * inner.index + j * middle.index + k * outer.index, count);
    item += count;
    if (++j == middle.size) {
      j = 0;
      ++k;
    }
  }
}

}  // namespace

bool GatherRepeatsCheck(const Step& check, const Step& gather) {
  const auto* range = check.primitive.As<CheckRange>();
  if (range == nullptr || gather.primitive.As<Gather>() == nullptr) return false;
  const View& checked = check.inputs[0];
  const View& indices = gather.inputs[Gather::kIndices];
  const int64_t size = gather.inputs[Gather::kData].shape[1];
  return range->lowest == -size && range->highest == size - 1 && !range->has_exception &&
         checked.slot == indices.slot && checked.offset == indices.offset &&
         checked.dtype == indices.dtype && checked.size() == indices.size();
}

std::optional<Fault> RunGather(const Context& context, const Step& step, const Gather& /*op*/) {
  const Source source = SourceOf(context, step);
  std::byte* y = context.data(step.outputs[0]);
  const int64_t bytes = source.item_bytes;
  const int64_t items = source.axes[0].size * source.axes[1].size * source.axes[2].size;
  const bool stream = context.ShouldStream(items * bytes);
  const int64_t piece_bytes = context.tuning.piece_bytes;
  std::atomic<bool> bad_index = false;
  const auto result = [&] { return bad_index ? std::optional(Fault{}) : std::nullopt; };

  if (bytes > piece_bytes) {
    const int64_t pieces_per_item = DivideUp(bytes, piece_bytes);
    context.ForEachPiece(items * pieces_per_item, [&](int64_t piece) {
      const int64_t item = piece / pieces_per_item;
      const int64_t at = piece % pieces_per_item * piece_bytes;
      ForEachLine(source, item, item + 1, [&](int64_t, const std::byte* from, int64_t i, int64_t) {
        const int64_t index = FromStart(source.indices[i], source.size);
        if (!IsInside(index, source.size)) return bad_index.store(true);
        BestMoveLoops().copy(y + item * bytes + at, from + index * source.stride + at,
                             std::min(piece_bytes, bytes - at), stream);
      });
      FinishStreaming(stream);
    });
    return result();
  }

  const Line line = ChooseLine(source);
  // An item may cost a line, unless the axis is short enough to stay in the cache.
  const int64_t least = source.size * source.stride <= piece_bytes ? 8 : kLineBytes;
  const int64_t grain = context.ItemsPerPiece(std::max(bytes, least));
  context.ForEachRange(items, grain, [&](int64_t begin, int64_t end) {
    ForEachLine(source, begin, end,
                [&](int64_t item, const std::byte* from, int64_t first, int64_t count) {
                  if (!line(y + item * bytes, source, from, first, count, stream)) bad_index = true;
                });
    FinishStreaming(stream);
  });
  return result();
}

}  // namespace tensord::cpu
