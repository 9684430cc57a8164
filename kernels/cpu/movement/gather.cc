// Gather. Where one index picks a whole contiguous row, rows move as they do in a table lookup;
// otherwise the output is written line by line, an element at a time.
#include <algorithm>
#include <array>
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

// Writes `count` items along the innermost axis, the first of which has index number `first`.
using Line = void (*)(std::byte* to, const Source& source, const std::byte* from, int64_t first,
                      int64_t count, bool stream);

template <typename Word, typename Index>
void GatherWords(std::byte* to, const Source& source, const std::byte* from, int64_t first,
                 int64_t count, bool /*stream*/) {
  const Index* indices = static_cast<const Index*>(source.indices.data) + first;
  const Axis axis = source.axes[0];
  const int64_t size = source.size;
  const int64_t stride = source.stride;
  if (axis.from == 0 && axis.index == 1 && stride == sizeof(Word)) {
    // Most lines of the axis will be needed, and they come sooner in order.
    for (int64_t at = 0; size <= 4 * count && at < size * stride; at += kLineBytes)
      Prefetch(from, at);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      memcpy(to + i * sizeof(Word), from + FromStart(indices[i], size) * sizeof(Word),
             sizeof(Word));
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = FromStart(indices[i * axis.index], size);
    memcpy(to + i * sizeof(Word), from + i * axis.from + index * stride, sizeof(Word));
  }
}

void GatherLongItems(std::byte* to, const Source& source, const std::byte* from, int64_t first,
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
    if (BestMoveLoops().gather_rows(to, lookup, first, first + count, stream)) return;
    FinishStreaming(stream);
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = FromStart(source.indices[first + i * axis.index], source.size);
    memcpy(to + i * bytes, from + i * axis.from + index * source.stride, bytes);
  }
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

void RunGather(const Context& context, const Step& step, const Gather& /*op*/) {
  const Source source = SourceOf(context, step);
  std::byte* y = context.data(step.outputs[0]);
  const int64_t bytes = source.item_bytes;
  const int64_t items = source.axes[0].size * source.axes[1].size * source.axes[2].size;
  const bool stream = context.ShouldStream(items * bytes);
  const int64_t piece_bytes = context.tuning.piece_bytes;

  if (bytes > piece_bytes) {
    const int64_t pieces_per_item = DivideUp(bytes, piece_bytes);
    context.ForEachPiece(items * pieces_per_item, [&](int64_t piece) {
      const int64_t item = piece / pieces_per_item;
      const int64_t at = piece % pieces_per_item * piece_bytes;
      ForEachLine(source, item, item + 1, [&](int64_t, const std::byte* from, int64_t i, int64_t) {
        from += FromStart(source.indices[i], source.size) * source.stride;
        BestMoveLoops().copy(y + item * bytes + at, from + at, std::min(piece_bytes, bytes - at),
                             stream);
      });
      FinishStreaming(stream);
    });
    return;
  }

  const Line line = ChooseLine(source);
  // An item may cost a line, unless the axis is short enough to stay in the cache.
  const int64_t least = source.size * source.stride <= piece_bytes ? 8 : kLineBytes;
  const int64_t grain = context.ItemsPerPiece(std::max(bytes, least));
  context.ForEachRange(items, grain, [&](int64_t begin, int64_t end) {
    ForEachLine(source, begin, end,
                [&](int64_t item, const std::byte* from, int64_t first, int64_t count) {
                  line(y + item * bytes, source, from, first, count, stream);
                });
    FinishStreaming(stream);
  });
}

}  // namespace tensord::cpu
