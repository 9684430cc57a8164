// Scatter. Threads divide the output among them, never the updates of one element, and each applies
// its updates in order: so the bits do not depend on how many there are.
#include <algorithm>
#include <cstring>

#include "kernels/cpu/indices.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/movement/box_copy.h"
#include "kernels/cpu/movement/kernels.h"

namespace tensord::cpu {
namespace {

// Adjacent updates, each with an index of its own: number i goes to y[index * stride + i * step].
struct Line {
  std::byte* y;
  const std::byte* updates;
  Indices indices;  // As many as there are updates.
  int64_t stride;
  int64_t step;  // 1; or 0, and then `stride` is 1.
  int64_t size;
  // Updates for other positions than these are left out.
  int64_t low;
  int64_t high;
};

struct Loops {
  void (*row)(std::byte* y, const std::byte* updates, int64_t count);
  void (*line)(const Line& line);
};

template <typename T, Combine kCombine>
void CombineRow(std::byte* __restrict y, const std::byte* __restrict updates, int64_t count) {
  T* to = reinterpret_cast<T*>(y);
  const T* from = reinterpret_cast<const T*>(updates);
  for (int64_t i = 0; i < count; ++i) to[i] = Combined(kCombine, to[i], from[i]);
}

template <typename T, Combine kCombine>
void CombineLine(const Line& shared) {
  const Line line = shared;  // A copy, which stores cannot alias.
  T* y = reinterpret_cast<T*>(line.y);
  const T* updates = reinterpret_cast<const T*>(line.updates);
  if (sizeof(T) >= 4 && line.indices.wide && line.step == 0 && line.high - line.low == line.size) {
    const auto* indices = static_cast<const int64_t*>(line.indices.data);
    for (int64_t i = 0; i < line.indices.count; ++i) {
      T& element = y[FromStart(indices[i], line.size)];
      element = Combined(kCombine, element, updates[i]);
    }
    return;
  }
  for (int64_t i = 0; i < line.indices.count; ++i) {
    const int64_t index = FromStart(line.indices[i], line.size);
    if (static_cast<uint64_t>(index - line.low) >= static_cast<uint64_t>(line.high - line.low)) {
      continue;
    }
    T& element = y[index * line.stride + i * line.step];
    element = Combined(kCombine, element, updates[i]);
  }
}

template <typename T, Combine kCombine>
// NOLINTNEXTLINE(google-readability-casting): it takes a template argument for a cast.
constexpr Loops kLoops = {CombineRow<T, kCombine>, CombineLine<T, kCombine>};

Loops ChooseLoops(DType dtype, Combine combine) {
  if (combine == Combine::kSet) {
    return VisitWord(ElementBytes(dtype), []<typename T>(T) { return kLoops<T, Combine::kSet>; });
  }
  return VisitDType(dtype, [&]<typename T>(T) {
    if (combine == Combine::kMax) return kLoops<T, Combine::kMax>;
    if (combine == Combine::kMin) return kLoops<T, Combine::kMin>;
    const bool adds = combine == Combine::kAdd;
    if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
      using Bits = std::make_unsigned_t<T>;  // Which wraps alike.
      return adds ? kLoops<Bits, Combine::kAdd> : kLoops<Bits, Combine::kMul>;
    } else {
      return adds ? kLoops<T, Combine::kAdd> : kLoops<T, Combine::kMul>;
    }
  });
}

struct Range {
  int64_t begin;
  int64_t end;
};

// Share `i` of `count` shares of [0, size), cut at multiples of `unit`.
Range Share(int64_t size, int64_t i, int64_t count, int64_t unit) {
  const int64_t each = DivideUp(DivideUp(size, count), unit) * unit;
  return {std::min(size, i * each), std::min(size, (i + 1) * each)};
}

// A slab is what lies at one position of the outer axis.
class Scatterer {
 public:
  Scatterer(const Context& context, const Step& step, Combine combine)
      : context_(context),
        x_(context.data(step.inputs[Scatter::kData])),
        updates_(context.data(step.inputs[Scatter::kUpdates])),
        y_(context.data(step.outputs[0])),
        indices_(IndicesOf(context, step.inputs[Scatter::kIndices])),
        element_(ElementBytes(step.outputs[0].dtype)),
        slabs_(step.outputs[0].shape[0]),
        size_(step.outputs[0].shape[1]),
        inner_(step.outputs[0].shape[2]),
        count_(step.inputs[Scatter::kUpdates].shape[1]),
        by_rows_(step.inputs[Scatter::kIndices].shape[2] != inner_),
        indices_per_slab_(step.inputs[Scatter::kIndices].shape[0] == 1 ? 0
                                                                       : indices_.count / slabs_),
        loops_(ChooseLoops(step.outputs[0].dtype, combine)) {}

  void Run() const {
    const int64_t piece_bytes = context_.tuning.piece_bytes;
    const int64_t slab_bytes = size_ * inner_ * element_;
    const int64_t copied = x_ == y_ ? 0 : slab_bytes;
    const int64_t slab_cost = copied + count_ * Cost(inner_);
    if (slab_cost <= 4 * piece_bytes) {
      // A slab is still in the cache when its updates come.
      const int64_t grain = context_.ItemsPerPiece(slab_cost);
      return context_.ForEachRange(slabs_, grain, [&](int64_t begin, int64_t end) {
        for (int64_t slab = begin; slab < end; ++slab) {
          if (copied != 0) memcpy(y_ + slab * copied, x_ + slab * copied, copied);
          Apply(slab, {0, count_}, {0, size_}, {0, inner_});
        }
      });
    }
    const bool stream = context_.ShouldStream(slabs_ * copied);
    context_.ForEachRange(slabs_ * copied, piece_bytes, [&](int64_t begin, int64_t end) {
      BestMoveLoops().copy(y_ + begin, x_ + begin, end - begin, stream);
      FinishStreaming(stream);
    });
    ApplyInRounds();
  }

 private:
  // Of one position's updates to that many columns, as bytes moved.
  int64_t Cost(int64_t columns) const {
    return by_rows_ ? std::max(kLineBytes, columns * element_) : columns * 16;
  }

  // Each round takes the next updates of every slab, so that no piece is long.
  void ApplyInRounds() const {
    const int64_t most = 8 * context_.tuning.piece_bytes;
    const int64_t line = kLineBytes / element_;
    int64_t spare = DivideUp(context_.threads(), slabs_);
    if (count_ * Cost(inner_) <= 2 * context_.tuning.piece_bytes) spare = 1;
    // Spare threads take columns of elements, or else each owns some positions and skips the
    // updates of the others. For single elements, mispredicting that costs more than two gain.
    int64_t strips = by_rows_ ? 1 : std::clamp<int64_t>(inner_ / line, 1, spare);
    const int64_t owners = strips == 1 && (spare >= 4 || inner_ >= line) ? spare : 1;
    strips = std::max(strips, DivideUp(Cost(inner_), most));
    const int64_t round = std::max<int64_t>(1, most / Cost(DivideUp(inner_, strips))) * owners;
    for (int64_t first = 0; first < count_ && !context_.stopped(); first += round) {
      context_.ForEachPiece(slabs_ * strips * owners, [&](int64_t piece) {
        Apply(piece / owners / strips, {first, std::min(count_, first + round)},
              Share(size_, piece % owners, owners, 1),
              Share(inner_, piece / owners % strips, strips, line));
      });
    }
  }

  Indices IndicesAt(int64_t first, int64_t count) const {
    const auto* data = static_cast<const std::byte*>(indices_.data);
    return {data + first * (indices_.wide ? 8 : 4), count, indices_.wide};
  }

  // Applies those of a slab's `updates` that go to `owned` positions, in `columns`.
  void Apply(int64_t slab, Range updates, Range owned, Range columns) const {
    const int64_t row_bytes = inner_ * element_;
    const int64_t width = columns.end - columns.begin;
    std::byte* y = y_ + slab * size_ * row_bytes + columns.begin * element_;
    const std::byte* from = updates_ + slab * count_ * row_bytes + columns.begin * element_;
    const int64_t first_index = slab * indices_per_slab_;
    if (by_rows_) return ApplyRows(y, from, IndicesAt(first_index, count_), updates, owned, width);
    Line line = {.y = y, .stride = inner_, .size = size_, .low = owned.begin, .high = owned.end};
    if (inner_ == 1) {
      line.updates = from + updates.begin * element_;
      line.indices = IndicesAt(first_index + updates.begin, width * (updates.end - updates.begin));
      return loops_.line(line);
    }
    line.step = 1;
    for (int64_t j = updates.begin; j < updates.end; ++j) {
      line.updates = from + j * row_bytes;
      line.indices = IndicesAt(first_index + j * inner_ + columns.begin, width);
      loops_.line(line);
    }
  }

  // Lists the owned rows of a batch first: that needs no branch, and lets them be fetched ahead.
  void ApplyRows(std::byte* y, const std::byte* from, Indices indices, Range updates, Range owned,
                 int64_t width) const {
    constexpr int64_t kBatch = 256, kAhead = 6, kMostFetched = 512;
    const int64_t row_bytes = inner_ * element_;
    const int64_t fetched = std::min(width * element_, kMostFetched);
    struct Row {
      std::byte* to;
      const std::byte* from;
    } rows[kBatch];
    for (int64_t first = updates.begin; first < updates.end; first += kBatch) {
      int64_t listed = 0;
      for (int64_t j = first; j < std::min(updates.end, first + kBatch); ++j) {
        const int64_t index = FromStart(indices[j], size_);
        rows[listed] = {y + index * row_bytes, from + j * row_bytes};
        listed += static_cast<int64_t>(index >= owned.begin) & (index < owned.end);
      }
      for (int64_t i = -kAhead; i < listed; ++i) {
        for (int64_t at = 0; at < fetched && i + kAhead < listed; at += kLineBytes) {
          Prefetch(rows[i + kAhead].to, at);
          Prefetch(rows[i + kAhead].from, at);
        }
        if (i >= 0) loops_.row(rows[i].to, rows[i].from, width);
      }
    }
  }

  const Context& context_;
  const std::byte* const x_;
  const std::byte* const updates_;
  std::byte* const y_;
  const Indices indices_;
  const int64_t element_;
  const int64_t slabs_;
  const int64_t size_;
  const int64_t inner_;
  const int64_t count_;             // Of the updates along the axis.
  const bool by_rows_;              // Whether one index serves several columns.
  const int64_t indices_per_slab_;  // 0 if they all have the same.
  const Loops loops_;
};

}  // namespace

void RunScatter(const Context& context, const Step& step, const Scatter& op) {
  Scatterer(context, step, op.combine).Run();
}

}  // namespace tensord::cpu
