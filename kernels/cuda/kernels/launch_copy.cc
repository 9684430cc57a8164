#include <algorithm>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "kernels/cuda/kernels/launcher.h"

namespace tensord::cuda {
namespace {

// One input with as few axes as it can have: `run` adjacent bytes, repeated along the others.
struct Layout {
  struct Axis {
    int64_t size;
    int64_t stride;  // In bytes.
  };

  const std::byte* in;
  std::byte* out;
  int64_t bytes;
  int64_t run;
  absl::InlinedVector<Axis, 4> axes;  // Innermost first.

  int64_t word_bytes() const {
    uint64_t bits = Address(in) | Address(out) | static_cast<uint64_t>(run);
    for (const Axis& axis : axes) bits |= static_cast<uint64_t>(axis.stride);
    return WordBytes(bits);
  }
};

Layout Simplify(const View& view, const std::byte* in, std::byte* out) {
  const auto element = static_cast<int64_t>(SizeOf(view.dtype));
  Layout layout = {.in = in, .out = out, .bytes = view.size() * element, .run = element};
  for (int i = view.rank() - 1; i >= 0; --i) {
    const int64_t size = view.shape[i];
    if (size == 1) continue;
    const int64_t stride = view.strides[i] * element;
    if (layout.axes.empty() && stride == layout.run) {
      layout.run *= size;
    } else if (!layout.axes.empty() &&
               stride == layout.axes.back().stride * layout.axes.back().size) {
      layout.axes.back().size *= size;
    } else {
      layout.axes.push_back({size, stride});
    }
  }
  return layout;
}

// Gathers parts that have at most one axis, and launches them together.
class RowsBatch {
 public:
  explicit RowsBatch(const Launcher& launcher) : launcher_(launcher) {}

  void Add(const Layout& layout) {
    if (parts_.size() == kManyParts) Flush();
    const int64_t word = layout.word_bytes();
    parts_.push_back({.in = layout.in,
                      .out = layout.out,
                      .words = layout.bytes / word,
                      .gap = layout.axes.empty() ? 0 : (layout.axes[0].stride - layout.run) / word,
                      .width = MakeDivisor(layout.run / word),
                      .word_bytes = static_cast<uint32_t>(word)});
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
  }

 private:
  static int64_t Tiles(const RowsPart& part) {
    return CeilDiv(part.words, TileWords(part.word_bytes));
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
    launcher_.Launch("copy_rows", CopyRowsKernel(kCapacity), {p.blocks}, p);
  }

  const Launcher& launcher_;
  absl::InlinedVector<RowsPart, kFewParts> parts_;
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
    for (const Layout& layout : layouts_) {
      const int64_t word = layout.word_bytes();
      const int64_t words = layout.bytes / word;
      const uint16_t first = axes;
      if (layout.run > word) p.axes[axes++] = {MakeDivisor(layout.run / word), word};
      for (const Layout::Axis& axis : layout.axes) {
        p.axes[axes++] = {MakeDivisor(axis.size), axis.stride};
      }
      p.parts[grid.y++] = {layout.in, layout.out, words, first, axes, static_cast<uint32_t>(word)};
      grid.x = std::max(grid.x, CeilDiv(words, TileWords(kWidestWord)));
    }
    launcher_.Launch("copy_strided", CopyStridedKernel(), grid, p);
    layouts_.clear();
    axes_ = 0;
  }

 private:
  const Launcher& launcher_;
  std::vector<Layout> layouts_;
  size_t axes_ = 0;
};

}  // namespace

void Launch(const StridedCopy& /*op*/, const Launcher& launcher) {
  RowsBatch rows(launcher);
  StridedBatch strided(launcher);
  for (size_t i = 0; i < launcher.step.inputs.size(); ++i) {
    if (launcher.step.inputs[i].size() == 0) continue;
    Layout layout =
        Simplify(launcher.step.inputs[i], launcher.context.inputs[i], launcher.context.outputs[i]);
    const int64_t tail = layout.bytes % kWidestWord;
    if (layout.axes.empty() && tail != 0 && layout.bytes > int64_t{kLargestTile} * kWidestWord) {
      // An odd length alone must not narrow the words of a long copy.
      layout.bytes = layout.run = layout.bytes - tail;
      rows.Add({layout.in + layout.bytes, layout.out + layout.bytes, tail, tail});
    }
    if (layout.axes.size() <= 1) {
      rows.Add(layout);
    } else {
      strided.Add(std::move(layout));
    }
  }
  rows.Flush();
  strided.Flush();
}

}  // namespace tensord::cuda
