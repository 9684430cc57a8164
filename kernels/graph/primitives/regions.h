// Boxes in images. A box's corners may be any floats: what it costs is bounded by the image.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_REGIONS_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_REGIONS_H_

#include "kernels/graph/primitives/itemwise.h"

namespace tensord {

// The operands of a primitive that cuts each box into bins and gives one number for each.
// Inputs: x [images, channels, height, width], not empty; boxes [boxes, 4] as x1, y1, x2, y2, of
// x's dtype; the int64 image of each box, in range. Outputs: y [boxes, channels, rows, columns].
struct Regions {
  int64_t boxes = 1;
  int64_t channels = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  double scale = 1;  // Multiplies the corners.

  template <typename T>
  struct Bin {
    const T* plane;
    const T* box;
    int64_t row;
    int64_t column;
  };

  int64_t bins() const { return boxes * channels * rows * columns; }
  // Of a box that is the whole image; an estimate, for costs.
  int64_t bin_area() const {
    return itemwise::Lesser((height / rows + 1) * (width / columns + 1), int64_t{1} << 40);
  }

  template <typename T>
  TENSORD_HOST_DEVICE Bin<T> Find(const itemwise::Operands& at, int64_t item) const {
    const int64_t column = itemwise::Peel(item, columns);
    const int64_t row = itemwise::Peel(item, rows);
    const int64_t channel = itemwise::Peel(item, channels);
    const int64_t plane = at.In<int64_t>(2)[item] * channels + channel;
    return {at.In<T>(0) + plane * height * width, at.In<T>(1) + 4 * item, row, column};
  }
};

// The mean of evenly spaced bilinear samples of each bin or, with `is_max`, the largest of their
// weighted terms. A sample more than one element outside the image is 0, and so is a bin without
// samples.
struct AlignRegions {
  static constexpr std::string_view kName = "align_regions";
  static constexpr DTypeSet kTypes = itemwise::kReals;
  static constexpr int64_t kMostSamples = 256;

  Regions regions;
  bool is_max = false;
  // Moves the corners back by half an element. Otherwise a box is at least one element wide.
  bool half_pixel = true;
  // Along each side of a bin, up to kMostSamples; 0 for the side's length, rounded up.
  int64_t samples = 0;

  int64_t items() const { return regions.bins(); }
  int64_t cost() const { return 128 + 64 * (samples > 0 ? samples * samples : regions.bin_area()); }

  template <typename T>
  struct Side {
    T start;
    T length;
    int64_t samples;
    itemwise::Interval near;  // The samples that may touch the image.
  };
  template <typename T>
  struct Pair {
    int64_t low;  // -1 outside the image.
    int64_t high;
    T share;  // Of `high`.
  };

  template <typename T>
  TENSORD_HOST_DEVICE Side<T> SideOf(T from, T to, int64_t bin, int64_t bins, int64_t size) const {
    const T shift = half_pixel ? T{0.5} : T{0};
    const T begin = from * static_cast<T>(regions.scale) - shift;
    T whole = to * static_cast<T>(regions.scale) - shift - begin;
    if (!half_pixel && whole < 1) whole = 1;
    const T length = whole / static_cast<T>(bins);
    const T start = begin + static_cast<T>(bin) * length;
    if (samples > 0) return {start, length, samples, {0, samples}};
    const double count = itemwise::Bound<double>(std::ceil(length), 0, 0x1p40);
    if (count <= 4)
      return {start, length, static_cast<int64_t>(count), {0, static_cast<int64_t>(count)}};
    // Samples are now more than half an element apart, so few lie in the image.
    const double first = itemwise::Bound((-1.0 - start) * count / length - 2, 0.0, count);
    const double end = itemwise::Lesser(first + 2 * static_cast<double>(size) + 8, count);
    return {start,
            length,
            static_cast<int64_t>(count),
            {static_cast<int64_t>(first), static_cast<int64_t>(end)}};
  }

  template <typename T>
  static TENSORD_HOST_DEVICE Pair<T> PairOf(const Side<T>& side, int64_t sample, int64_t size) {
    const T place =
        side.start + (static_cast<T>(sample) + T{0.5}) * side.length / static_cast<T>(side.samples);
    if (!(place >= -1 && place <= static_cast<T>(size))) return {-1, -1, 0};
    if (place <= 0) return {0, 0, 0};
    const auto low = static_cast<int64_t>(place);
    if (low >= size - 1) return {size - 1, size - 1, 0};
    return {low, low + 1, place - static_cast<T>(low)};
  }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    const Regions::Bin<T> bin = regions.Find<T>(at, item);
    const Side<T> down = SideOf(bin.box[1], bin.box[3], bin.row, regions.rows, regions.height);
    const Side<T> across =
        SideOf(bin.box[0], bin.box[2], bin.column, regions.columns, regions.width);
    double sum = 0;
    auto best = static_cast<T>(-INFINITY);
    int64_t inside = 0;
    for (int64_t i = down.near.begin; i < down.near.end; ++i) {
      const Pair<T> v = PairOf(down, i, regions.height);
      if (v.low < 0) continue;
      const T* upper = bin.plane + v.low * regions.width;
      const T* lower = bin.plane + v.high * regions.width;
      for (int64_t j = across.near.begin; j < across.near.end; ++j) {
        const Pair<T> h = PairOf(across, j, regions.width);
        if (h.low < 0) continue;
        ++inside;
        const T terms[] = {
            (1 - v.share) * (1 - h.share) * upper[h.low], (1 - v.share) * h.share * upper[h.high],
            v.share * (1 - h.share) * lower[h.low], v.share * h.share * lower[h.high]};
        if (!is_max) {
          sum += terms[0] + terms[1] + terms[2] + terms[3];
          continue;
        }
        for (const T term : terms) best = itemwise::Beats(term, best) ? term : best;
      }
    }
    const double all = static_cast<double>(down.samples) * static_cast<double>(across.samples);
    if (static_cast<double>(inside) < all && best < 0) best = 0;
    at.Out<T>(0)[item] = inside == 0 ? 0 : (is_max ? best : static_cast<T>(sum / all));
  }
};

// The maximum of each bin, whose edges are rounded outward from those of a box with rounded corners
// that includes them both. NaN passes; a bin outside the image gives 0.
struct PoolRegions {
  static constexpr std::string_view kName = "pool_regions";
  static constexpr DTypeSet kTypes = itemwise::kReals;

  Regions regions;

  int64_t items() const { return regions.bins(); }
  int64_t cost() const { return 256 + 8 * regions.bin_area(); }

  template <typename T>
  TENSORD_HOST_DEVICE itemwise::Interval SideOf(T from, T to, int64_t bin, int64_t bins,
                                                int64_t size) const {
    const T begin = std::round(from * static_cast<T>(regions.scale));
    const T whole = std::round(to * static_cast<T>(regions.scale)) - begin + 1;
    const T length = (whole > 1 ? whole : 1) / static_cast<T>(bins);
    const auto limit = static_cast<double>(size);
    const double first = begin + std::floor(static_cast<T>(bin) * length);
    const double end = begin + std::ceil(static_cast<T>(bin + 1) * length);
    return {static_cast<int64_t>(itemwise::Bound(first, 0.0, limit)),
            static_cast<int64_t>(itemwise::Bound(end, 0.0, limit))};
  }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    const Regions::Bin<T> bin = regions.Find<T>(at, item);
    const itemwise::Interval down =
        SideOf(bin.box[1], bin.box[3], bin.row, regions.rows, regions.height);
    const itemwise::Interval across =
        SideOf(bin.box[0], bin.box[2], bin.column, regions.columns, regions.width);
    auto best = static_cast<T>(down.size() > 0 && across.size() > 0 ? -INFINITY : 0);
    for (int64_t i = down.begin; i < down.end; ++i) {
      for (int64_t j = across.begin; j < across.end; ++j) {
        const T x = bin.plane[i * regions.width + j];
        if (itemwise::Beats(x, best)) best = x;
      }
    }
    at.Out<T>(0)[item] = best;
  }
};

// For each class of each image, picks boxes by falling score, ties to the lower index and NaN
// first, and leaves out each box that overlaps an earlier pick too much. Inputs: boxes [images, n,
// 4] and scores [images, classes, n], float32, with n below 2^31. Outputs: int64 [images, classes,
// limit], the picks in order and then -1.
struct SuppressBoxes {
  static constexpr std::string_view kName = "suppress_boxes";

  // A box is its centre and its sizes, rather than two opposite corners.
  bool centered = false;
  float most_overlap = 0;  // Intersection over union.
  bool has_threshold = false;
  float threshold = 0;  // Only a score above it counts.

  struct Box {
    float top;
    float left;
    float bottom;
    float right;
  };

  // Larger for the box that is picked first, and 0 for one that never is.
  TENSORD_HOST_DEVICE uint64_t Rank(float score, int64_t index) const {
    if (has_threshold && !(score > threshold)) return 0;
    const auto bits = BitCast<uint32_t>(score == 0 ? 0.0F : score);
    const uint32_t rising = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
    return uint64_t{std::isnan(score) ? ~0U : rising} << 32 | ~static_cast<uint32_t>(index);
  }
  static TENSORD_HOST_DEVICE int64_t IndexOf(uint64_t rank) { return ~static_cast<uint32_t>(rank); }

  TENSORD_HOST_DEVICE Box Read(const float* at) const {
    if (centered) {
      return {at[1] - at[3] / 2, at[0] - at[2] / 2, at[1] + at[3] / 2, at[0] + at[2] / 2};
    }
    const bool upright = at[0] < at[2];
    const bool forward = at[1] < at[3];
    return {upright ? at[0] : at[2], forward ? at[1] : at[3], upright ? at[2] : at[0],
            forward ? at[3] : at[1]};
  }

  // False if either has no area, or a NaN.
  TENSORD_HOST_DEVICE bool Overlap(const Box& a, const Box& b) const {
    const float height = itemwise::Lesser(a.bottom, b.bottom) - (a.top > b.top ? a.top : b.top);
    const float width = itemwise::Lesser(a.right, b.right) - (a.left > b.left ? a.left : b.left);
    if (!(height > 0 && width > 0)) return false;
    const float both = height * width;
    const float areas =
        (a.bottom - a.top) * (a.right - a.left) + (b.bottom - b.top) * (b.right - b.left);
    return both / (areas - both) > most_overlap;
  }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_REGIONS_H_
