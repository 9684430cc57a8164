// StridedCopy and Join.
#include "kernels/cuda/kernels/launch_copy.h"

#include <algorithm>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "kernels/cuda/kernels/copy_parameters.h"

namespace tensord::cuda {
namespace {

// One input with as few axes as it can have: `run` adjacent bytes, repeated along the others.
struct Layout {
  struct Axis {
    int64_t size;
    int64_t in;  // Both strides are in bytes.
    int64_t out;

    CopyAxis ForKernel() const { return {MakeDivisor(size), in, out}; }
  };

  const std::byte* in;
  std::byte* out;
  int64_t bytes;
  int64_t run;
  absl::InlinedVector<Axis, 4> axes;  // Innermost first.

  bool near() const {
    int64_t reach = bytes;
    for (const Axis& axis : axes) {
      if (axis.in < 0) return false;
      reach += (axis.size - 1) * std::max(axis.in, axis.out);
    }
    return reach <= INT32_MAX;
  }

  int64_t word_bytes() const {
    uint64_t bits = Address(in) | Address(out) | static_cast<uint64_t>(run);
    for (const Axis& axis : axes) bits |= static_cast<uint64_t>(axis.in | axis.out);
    return WordBytes(bits);
  }
};

// Bit i of `flipped` reads the view backwards along axis i.
Layout Simplify(const View& view, uint32_t flipped, const std::byte* in, std::byte* out,
                Dims out_strides) {
  const auto element = static_cast<int64_t>(SizeOf(view.dtype));
  Layout layout = {.in = in, .out = out, .bytes = view.size() * element, .run = element};
  for (int i = view.rank() - 1; i >= 0; --i) {
    if (view.shape[i] == 1) continue;
    Layout::Axis axis = {view.shape[i], view.strides[i] * element, out_strides[i] * element};
    if ((flipped >> i & 1) != 0) {
      layout.in += (axis.size - 1) * axis.in;
      axis.in = -axis.in;
    }
    Layout::Axis* last = layout.axes.empty() ? nullptr : &layout.axes.back();
    if (last == nullptr && axis.in == layout.run && axis.out == layout.run) {
      layout.run *= axis.size;
    } else if (last != nullptr && axis.in == last->in * last->size &&
               axis.out == last->out * last->size) {
      last->size *= axis.size;
    } else {
      layout.axes.push_back(axis);
    }
  }
  return layout;
}

// Returns false unless the two sides are contiguous along different axes that fill a tile fairly.
bool LaunchTranspose(const Layout& layout, const Launcher& launcher) {
  constexpr int64_t kSide = TransposeParameters::kSmallSide;
  const int64_t word = layout.run;
  if (layout.axes.size() < 2 || word != layout.word_bytes()) return false;
  const Layout::Axis& rows = layout.axes[0];
  const auto* columns = std::ranges::find(layout.axes, word, &Layout::Axis::in);
  if (columns == layout.axes.end() || rows.out != word || std::abs(rows.in) <= word ||
      std::min(rows.size, columns->size) < kSide / 2) {
    return false;
  }
  // Large tiles keep more loads in flight, if there are enough of them and they are fairly full.
  constexpr int kLarge = TransposeParameters::kLargeSide;
  const bool large = word <= 4 && layout.bytes / word >= 8 * kManyThreads &&
                     4 * std::min(rows.size, columns->size) >= 3 * kLarge;
  const int side = large ? kLarge : kSide;
  TransposeParameters p = {.in = layout.in,
                           .out = layout.out,
                           .rows = rows.size,
                           .columns = columns->size,
                           .row_stride = rows.in / word,
                           .column_stride = columns->out / word,
                           .across = MakeDivisor(CeilDiv(columns->size, side)),
                           .down = MakeDivisor(CeilDiv(rows.size, side)),
                           .guard = launcher.guard()};
  p.tiles = p.across.value * p.down.value;
  for (const Layout::Axis& axis : layout.axes) {
    if (&axis == &rows || &axis == columns) continue;
    p.axes[p.rank++] = axis.ForKernel();
    p.tiles *= axis.size;
  }
  launcher.Launch("transpose", TransposeKernel(word, side), {p.tiles}, p);
  return true;
}

// Gathers parts that have at most one axis, and launches them together.
class RowsBatch {
 public:
  explicit RowsBatch(const Launcher& launcher) : launcher_(launcher) {}

  void Add(const Layout& layout) {
    if (parts_.size() == kManyParts) Flush();
    const int64_t word = layout.word_bytes();
    const Layout::Axis rows =
        layout.axes.empty() ? Layout::Axis{1, layout.run, layout.run} : layout.axes[0];
    RowsPart part = {.in = layout.in, .out = layout.out, .word_bytes = static_cast<uint32_t>(word)};
    const int64_t width = layout.run / word;
    words_ += layout.bytes / word;
    if (word <= 2 && words_ > kFewWords && width >= 4 * kWordsInPack && width < 1 << 24) {
      part.row_words = width;
      part.width = MakeDivisor(CeilDiv(width + kWordsInPack - 1, kWordsInPack));
      part.gap = rows.in / word;
      part.out_gap = rows.out / word;
    } else {
      part.width = MakeDivisor(width);
      part.gap = rows.in / word - width;
      part.out_gap = rows.out / word - width;
    }
    part.words = rows.size * part.width.value;
    parts_.push_back(part);
  }

  void Flush() {
    if (parts_.size() > kSomeParts) {
      LaunchAs<kManyParts>();
    } else if (parts_.size() > kFewParts) {
      LaunchAs<kSomeParts>();
    } else if (!parts_.empty()) {
      LaunchAs<kFewParts>();
    }
    parts_.clear();
    words_ = 0;
  }

 private:
  bool few() const { return words_ <= kFewWords && parts_.size() <= kFewParts; }

  int64_t Tiles(const RowsPart& part) const {
    if (few()) return CeilDiv(part.words, kBlock);
    return CeilDiv(part.words,
                   part.row_words != 0 ? kBlock * kPacksInFlight : TileWords(part.word_bytes));
  }

  int64_t Bands() const {
    constexpr int64_t kTilesPerBand = 256;  // A few megabytes, which any L2 cache holds.
    int64_t total = 0;
    int64_t fewest = std::numeric_limits<int64_t>::max();
    for (const RowsPart& part : parts_) {
      total += Tiles(part);
      fewest = std::min(fewest, Tiles(part));
    }
    return std::min(fewest, CeilDiv(total, kTilesPerBand));
  }

  template <int kCapacity>
  void LaunchAs() const {
    const int64_t bands = Bands();
    CopyRowsParameters<kCapacity> p = {.guard = launcher_.guard()};
    int64_t blocks_per_band = 0;
    for (RowsPart part : parts_) {
      part.first_block = static_cast<uint32_t>(blocks_per_band);
      part.tiles_per_band = CeilDiv(Tiles(part) << kBandFractionBits, bands);
      blocks_per_band += CeilDiv(part.tiles_per_band, int64_t{1} << kBandFractionBits);
      p.parts[p.count++] = part;
    }
    p.blocks = bands * blocks_per_band;
    p.blocks_per_band = MakeDivisor(blocks_per_band);
    launcher_.Launch("copy_rows", CopyRowsKernel(kCapacity, few()), {p.blocks}, p);
  }

  const Launcher& launcher_;
  absl::InlinedVector<RowsPart, kFewParts> parts_;
  int64_t words_ = 0;
};

// Likewise for parts with more axes.
class StridedBatch {
 public:
  explicit StridedBatch(const Launcher& launcher) : launcher_(launcher) {}

  void Add(Layout layout) {
    const size_t axes = layout.axes.size() + 1;
    if (layouts_.size() == CopyStridedParameters::kMaxParts ||
        axes_ + axes > CopyStridedParameters::kMaxAxes) {
      Flush();
    }
    axes_ += axes;
    layouts_.push_back(std::move(layout));
  }

  void Flush() {
    if (layouts_.empty()) return;
    CopyStridedParameters p = {.guard = launcher_.guard()};
    Grid grid = {.y = 0};
    uint16_t axes = 0;
    int64_t longest = 0;
    const bool near = std::ranges::all_of(layouts_, &Layout::near);
    for (const Layout& layout : layouts_) {
      const int64_t word = layout.word_bytes();
      const int64_t words = layout.bytes / word;
      const uint16_t first = axes;
      if (layout.run > word) p.axes[axes++] = {MakeDivisor(layout.run / word), word, word};
      for (const Layout::Axis& axis : layout.axes) p.axes[axes++] = axis.ForKernel();
      p.parts[grid.y++] = {layout.in, layout.out, words, first, axes, static_cast<uint32_t>(word)};
      longest = std::max(longest, words);
      grid.x = std::max(grid.x, CeilDiv(words, TileWords(near ? word : kWidestWord)));
    }
    const bool few = near && longest * grid.y <= kFewWords;
    if (few) grid.x = CeilDiv(longest, kBlock);
    launcher_.Launch("copy_strided", CopyStridedKernel(near, few), grid, p);
    layouts_.clear();
    axes_ = 0;
  }

 private:
  const Launcher& launcher_;
  std::vector<Layout> layouts_;
  size_t axes_ = 0;
};

void LaunchCopies(const Launcher& launcher, absl::FunctionRef<Layout(size_t input)> layout_of) {
  RowsBatch rows(launcher);
  StridedBatch strided(launcher);
  for (size_t i = 0; i < launcher.step.inputs.size(); ++i) {
    if (launcher.step.inputs[i].size() == 0) continue;
    Layout layout = layout_of(i);
    const int64_t tail = layout.bytes % kWidestWord;
    if (layout.axes.empty() && tail != 0 && layout.bytes > int64_t{kLargestTile} * kWidestWord) {
      // An odd length alone must not narrow the words of a long copy.
      layout.bytes = layout.run = layout.bytes - tail;
      rows.Add({layout.in + layout.bytes, layout.out + layout.bytes, tail, tail});
    }
    if (layout.axes.size() <= 1) {
      rows.Add(layout);
    } else if (!LaunchTranspose(layout, launcher)) {
      strided.Add(std::move(layout));
    }
  }
  rows.Flush();
  strided.Flush();
}

}  // namespace

void LaunchStridedCopy(const StridedCopy& /*op*/, const Launcher& launcher) {
  LaunchCopies(launcher, [&](size_t i) {
    const View& x = launcher.step.inputs[i];
    return Simplify(x, 0, launcher.context.inputs[i], launcher.context.outputs[i],
                    DenseStrides(x.shape));
  });
}

void LaunchJoin(const Join& op, const Launcher& launcher) {
  const View& y = launcher.step.outputs[0];
  LaunchCopies(launcher, [&](size_t i) {
    return Simplify(launcher.step.inputs[i], op.boxes[i].flipped, launcher.context.inputs[i],
                    launcher.context.outputs[0] + op.boxes[i].corner * SizeOf(y.dtype), y.strides);
  });
}

}  // namespace tensord::cuda
