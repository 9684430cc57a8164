#include "kernels/cpu/movement/box_copy.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/cpu/loops.h"
#include "kernels/cpu/movement/transpose.h"

namespace tensord::cpu {
namespace {

using Axis = BoxCopy::Axis;

// A tile and the lines that it is read from fit the first cache together.
constexpr int64_t kTileBytes = int64_t{16} << 10;
// A loop over fewer items than this costs more to start than to run.
constexpr int64_t kShortLoop = 12;

template <typename Word>
void CopyWords(std::byte* __restrict to, const std::byte* __restrict from, Axis axis) {
  constexpr int64_t kWord = sizeof(Word);
  // The compiler makes vector loops of those with constant strides.
  const auto copy = [&](int64_t from_stride) {
    for (int64_t i = 0; i < axis.size; ++i) memcpy(to + i * kWord, from + i * from_stride, kWord);
  };
  if (axis.to == kWord && axis.size >= kShortLoop) {
    if (axis.from == 0) return copy(0);
    if (axis.from == -kWord) return copy(-kWord);
    if (axis.from == 2 * kWord) return copy(2 * kWord);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < axis.size; ++i) memcpy(to + i * axis.to, from + i * axis.from, kWord);
}

void CopyPlane(std::byte* to, const std::byte* from, int64_t run, Axis inner, Axis outer,
               bool stream) {
  if (run < kLineBytes / 2 && inner.size < std::min(kShortLoop, outer.size))
    std::swap(inner, outer);
  if (IsWord(run)) {
    const auto loop = VisitWord(run, []<typename Word>(Word) { return CopyWords<Word>; });
    for (int64_t i = 0; i < outer.size; ++i) loop(to + i * outer.to, from + i * outer.from, inner);
    return;
  }
  const MoveLoops& loops = BestMoveLoops();
  for (int64_t i = 0; i < outer.size; ++i) {
    loops.copy_rows(to + i * outer.to, inner.to, from + i * outer.from, inner.from, inner.size, run,
                    stream);
  }
}

// `rows` of the source lie side by side in the target. With `staged`, the target gets whole rows at
// once: written block by block, rows that are a power of two apart would evict each other.
void CopyTile(std::byte* to, const std::byte* from, int64_t word, Axis rows, Axis columns,
              bool staged, bool stream) {
  if (rows.size < TransposeRows(word) || columns.size < TransposeColumns(word)) {
    return CopyPlane(to, from, word, rows, columns, false);
  }
  const TransposeLoop transpose = BestTransposeLoop(word);
  if (!staged) return transpose(to, columns.to, from, rows.from, rows.size, columns.size);
  alignas(kLineBytes) std::array<std::byte, kTileBytes> tile;
  const int64_t row_bytes = rows.size * word;
  transpose(tile.data(), row_bytes, from, rows.from, rows.size, columns.size);
  // The next tile lies further along the same rows, which are too many for the processor to follow.
  const int64_t width = columns.size * word;
  for (int64_t row = 0; stream && row < rows.size; ++row) {
    for (int64_t at = width; at < 2 * width; at += kLineBytes) Prefetch(from, row * rows.from + at);
  }
  BestMoveLoops().copy_rows(to, columns.to, tile.data(), row_bytes, columns.size, row_bytes,
                            stream);
}

}  // namespace

void BoxCopy::Set(const Context& context, const View& from, uint32_t flipped, std::byte* to,
                  Dims to_strides) {
  const int64_t element = ElementBytes(from.dtype);
  start_ = {context.data(from), to};
  bytes_ = slice_ = from.size() * element;
  run_ = element;
  rank_ = 0;
  for (int i = from.rank() - 1; i >= 0; --i) {
    if (from.shape[i] == 1) continue;
    Axis axis = {from.shape[i], from.strides[i] * element, to_strides[i] * element};
    if ((flipped >> i & 1) != 0) {
      start_.from += (axis.size - 1) * axis.from;
      axis.from = -axis.from;
    }
    Axis* last = rank_ > 0 ? &axes_[rank_ - 1] : nullptr;
    if (last == nullptr && axis.from == run_ && axis.to == run_) {
      run_ *= axis.size;
    } else if (last != nullptr && axis.from == last->from * last->size &&
               axis.to == last->to * last->size) {
      last->size *= axis.size;
    } else {
      axes_[rank_++] = axis;
    }
  }
  transposes_ = false;
  if (rank_ > 1 && IsWord(run_) && axes_[0].to == run_ && std::abs(axes_[0].from) > run_) {
    const auto end = axes_.begin() + rank_;
    const auto along = std::find_if(axes_.begin(), end, [&](Axis a) { return a.from == run_; });
    transposes_ = along != end;
    if (transposes_) std::rotate(axes_.begin() + 1, along, along + 1);
  }
  while (rank_ < 2) axes_[rank_++] = {.size = 1, .from = 0, .to = run_};
}

void BoxCopy::CopyTiles(const Context& context, bool stream) const {
  const Axis rows = axes_[0];
  const Axis columns = axes_[1];
  // Square where both axes are long; else as long as the short one leaves room for.
  const int64_t area = kTileBytes / run_;
  const auto fit = [&](int64_t size, int64_t other) {
    return size <= area / other ? size : area / other / 32 * 32;
  };
  const int64_t width = fit(columns.size, std::min<int64_t>(rows.size, run_ <= 2 ? 128 : 64));
  const int64_t height = fit(rows.size, width);
  const int64_t across = DivideUp(columns.size, width);
  const int64_t per_plane = across * DivideUp(rows.size, height);
  const int64_t tiles = per_plane * (bytes_ / (rows.size * columns.size * run_));
  const bool staged = stream || (bytes_ > kTileBytes && columns.to > height * run_);
  const int64_t grain = context.ItemsPerPiece(width * height * run_);
  context.ForEachRange(tiles, grain, [&](int64_t begin, int64_t end) {
    Position position;
    Place plane = Locate(2, begin / per_plane, position);
    int64_t row = begin % per_plane / across * height;
    int64_t column = begin % across * width;
    for (int64_t tile = begin; tile < end; ++tile) {
      CopyTile(plane.to + row * run_ + column * columns.to,
               plane.from + row * rows.from + column * run_, run_,
               {std::min(height, rows.size - row), rows.from, run_},
               {std::min(width, columns.size - column), run_, columns.to}, staged, stream);
      column += width;
      if (column < columns.size) continue;
      column = 0;
      row += height;
      if (row < rows.size) continue;
      row = 0;
      Advance(2, 1, position, plane);
    }
    FinishStreaming(stream);
  });
}

void BoxCopy::Slice(int64_t count) {
  if (count == 1) return;
  const int64_t unit = run_ < 16 * kLineBytes ? std::lcm(run_, kLineBytes) : kLineBytes;
  slice_ = DivideUp(DivideUp(bytes_, count), unit) * unit;
}

void BoxCopy::CopySlice(int64_t index, bool stream) const {
  const int64_t begin = index * slice_;
  int64_t left = std::min(bytes_ - begin, slice_);
  if (left <= 0) return;
  Position position;
  Place place = Locate(0, begin == 0 ? 0 : begin / run_, position);
  const int64_t row_bytes = axes_[0].size * run_;
  for (int64_t within = begin == 0 ? 0 : begin % run_; left > 0; within = 0) {
    Axis inner = axes_[0];
    Axis outer = axes_[1];
    if (within != 0 || left <= run_) {
      const int64_t bytes = std::min(run_ - within, left);
      BestMoveLoops().copy(place.to + within, place.from + within, bytes, stream);
      left -= bytes;
      if (left > 0) Advance(0, 1, position, place);
    } else if (position[0] == 0 && left >= row_bytes) {
      outer.size -= position[1];
      if (outer.size * row_bytes > left) outer.size = left / row_bytes;
      CopyPlane(place.to, place.from, run_, inner, outer, stream);
      left -= outer.size * row_bytes;
      if (left > 0) Advance(1, outer.size, position, place);
    } else {
      inner.size -= position[0];
      if (inner.size * run_ > left) inner.size = left / run_;
      outer.size = 1;
      CopyPlane(place.to, place.from, run_, inner, outer, stream);
      left -= inner.size * run_;
      if (left > 0) Advance(0, inner.size, position, place);
    }
  }
}

BoxCopy::Place BoxCopy::Locate(int first, int64_t index, Position& position) const {
  Place place = start_;
  for (int i = first; i < rank_; ++i) {
    position[i] = index < axes_[i].size ? index : index % axes_[i].size;
    index = index < axes_[i].size ? 0 : index / axes_[i].size;
    place.from += position[i] * axes_[i].from;
    place.to += position[i] * axes_[i].to;
  }
  return place;
}

void BoxCopy::Advance(int axis, int64_t count, Position& position, Place& place) const {
  for (int i = axis; i < rank_; ++i, count = 1) {
    const bool wraps = position[i] + count == axes_[i].size;
    const int64_t moved = wraps ? -position[i] : count;
    position[i] += moved;
    place.from += moved * axes_[i].from;
    place.to += moved * axes_[i].to;
    if (!wraps) return;
  }
}

}  // namespace tensord::cpu
