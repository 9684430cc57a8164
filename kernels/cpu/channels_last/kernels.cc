// A packed convolution is a product of weights in panels with rows: the pixels themselves, windows
// gathered a block at a time, or Winograd's terms.
#include "kernels/cpu/channels_last/kernels.h"

#include <atomic>
#include <vector>

#include "kernels/cpu/channels_last/loops.h"
#include "kernels/cpu/contraction/blocks.h"
#include "kernels/cpu/contraction/panels.h"
#include "kernels/graph/primitives/winograd.h"

namespace tensord::cpu {
namespace {

// What a product's tile has at least, on every target.
constexpr int64_t kRowMultiple = 6;

// Rows this far apart fall in different sets of a cache.
constexpr int64_t OddLines(int64_t floats) {
  constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
  return (DivideUp(floats, kLineFloats) | 1) * kLineFloats;
}

// One product for each group, of [rows, depth] with [depth, filters].
struct Products {
  int64_t groups;
  int64_t rows;
  int64_t depth;
  int64_t filters;
  // Of a piece; multiples of kRowMultiple and of kPanelColumns.
  int64_t most_rows;
  int64_t most_filters;
};

struct Piece {
  int64_t group;
  Run rows;
  Run filters;
  int lane;
  // Whether the lane's last piece had these same rows, so that what it made of them is still there.
  bool prepared;
};

// Cuts the products into pieces that are about square, short, and enough for the threads.
void ForEachProductPiece(const Context& context, const Products& p,
                         absl::FunctionRef<void(const Piece&)> run) {
  const int64_t most_work = context.tuning.piece_bytes * 512;
  const int64_t least_work = context.tuning.piece_bytes * 16;
  const int64_t wanted = context.threads() == 1 ? 1 : 4 * context.threads();
  int64_t rows = EvenPart(p.rows, p.most_rows, kRowMultiple);
  int64_t filters = EvenPart(p.filters, p.most_filters, kPanelColumns);
  const auto count = [&] {
    return p.groups * DivideUp(p.rows, rows) * DivideUp(p.filters, filters);
  };
  while (rows > kRowMultiple || filters > kPanelColumns) {
    const int64_t work = rows * filters * p.depth;
    if (work <= most_work && (work <= least_work || count() >= wanted)) break;
    if (filters > kPanelColumns && filters >= rows) {
      filters = RoundUp(DivideUp(filters, 2), kPanelColumns);
    } else if (rows > kRowMultiple) {
      rows = RoundUp(DivideUp(rows, 2), kRowMultiple);
    }
  }
  const int64_t shares = DivideUp(p.filters, filters);
  std::vector<int64_t> held(context.threads(), -1);
  context.ForEachPieceInLane(count(), [&](int64_t piece, int lane) {
    const int64_t block = piece / shares;
    const int64_t row = block / p.groups * rows;
    const int64_t filter = piece % shares * filters;
    run({.group = block % p.groups,
         .rows = {row, std::min(rows, p.rows - row)},
         .filters = {filter, std::min(filters, p.filters - filter)},
         .lane = lane,
         .prepared = std::exchange(held[lane], block) == block});
  });
}

// Matrices in panels, each `depth` deep.
struct Weights {
  DType dtype;
  const std::byte* data;
  int64_t panels;  // Of each matrix.
  int64_t depth;

  int64_t panel_stride() const { return depth * kPanelColumns; }
  const std::byte* From(int64_t matrix, int64_t filter) const {
    return data + (matrix * panels + filter / kPanelColumns) * panel_stride() * ElementBytes(dtype);
  }
};

struct Operands {
  Images x;
  Weights w;
  Results out;
};

// The sizes of both ways follow from the step alone, and so does the scratch memory of a lane.
class Direct {
 public:
  Direct(const Step& step, const PackedConvolution& op) {
    const int64_t groups = op.by_winograd() ? 1 : step.inputs[1].shape[0];
    const int64_t filters = step.outputs[0].shape[3];
    channels_ = step.inputs[0].shape[3] / groups;
    const auto stays = [](const Slide& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.count == axis.size;
    };
    gathers_ = !stays(op.rows) || !stays(op.columns);
    const int64_t depth = op.rows.kernel * op.columns.kernel * channels_;
    // Gathered windows should stay in the second cache, but a few rows use weights too briefly.
    constexpr int64_t kFewRows = 54;
    constexpr int64_t kMostRows = 204;
    constexpr int64_t kCachedFloats = 48 << 10;
    constexpr int64_t kMostFloats = 256 << 10;
    const int64_t rows =
        std::min(std::clamp(kCachedFloats / depth, kFewRows, kMostRows), kMostFloats / depth + 1);
    products_ = {.groups = groups,
                 .rows = step.outputs[0].size() / filters,
                 .depth = depth,
                 .filters = filters / groups,
                 .most_rows = gathers_ ? RoundUp(rows, kRowMultiple) : kMostRows,
                 .most_filters = 512};
  }

  int64_t LaneFloats() const {
    return gathers_ ? std::min(products_.most_rows, products_.rows) * OddLines(products_.depth) : 0;
  }

  void Run(const Context& context, const Operands& at, float* scratch) const {
    ForEachProductPiece(context, products_, [&](const Piece& piece) {
      const int64_t channel = piece.group * channels_;
      const int64_t filter = piece.group * products_.filters + piece.filters.first;
      const int64_t corner = piece.rows.first * at.out.filters + filter;
      const int64_t stride = gathers_ ? OddLines(products_.depth) : at.x.channels;
      float* gathered = scratch + piece.lane * LaneFloats();
      if (gathers_ && !piece.prepared) {
        GatherWindows(at.x, piece.rows, {channel, channels_}, gathered, stride);
      }
      MultiplyPanels({.m = piece.rows.count,
                      .n = piece.filters.count,
                      .k = products_.depth,
                      .x = gathers_ ? gathered : at.x.data + piece.rows.first * stride + channel,
                      .x_stride = stride,
                      .y_dtype = at.w.dtype,
                      .y = at.w.From(piece.group, piece.filters.first),
                      .panel_stride = at.w.panel_stride(),
                      .out = at.out.data + corner,
                      .out_stride = at.out.filters,
                      .bias = at.out.bias != nullptr ? at.out.bias + filter : nullptr,
                      .addend = at.out.addend != nullptr ? at.out.addend + corner : nullptr,
                      .addend_stride = at.out.filters,
                      .epilogue = at.out.relu ? Epilogue::kRelu : Epilogue::kNone});
      if (at.out.ceiling < INFINITY) {
        CapRows(at.out.data + corner, at.out.filters, piece.rows.count, piece.filters.count,
                at.out.ceiling);
      }
    });
  }

 private:
  int64_t channels_;  // Of a group.
  bool gathers_;
  Products products_;
};

class Winograd {
 public:
  Winograd(const Step& step, const PackedConvolution& op)
      : tile_(winograd::TileOf(op.packing)),
        terms_(winograd::TermsOf(tile_)),
        channels_(step.inputs[0].shape[3]) {
    const Shape& out = step.outputs[0].shape;
    // With few channels the terms of a block fit the second cache. With many nothing does, and
    // larger blocks read the weights less often.
    products_ = {.groups = 1,
                 .rows = out[0] * DivideUp(out[1], tile_) * DivideUp(out[2], tile_),
                 .depth = terms_ * channels_,
                 .filters = out[3],
                 .most_rows = channels_ <= 64 ? 24 : 54,
                 .most_filters = kMostFilters};
    const int64_t tiles = std::min(products_.most_rows, products_.rows);
    input_floats_ = OddLines(tiles * OddLines(channels_));
    sum_floats_ = OddLines(tiles * kMostFilters);
  }

  int64_t LaneFloats() const {
    return terms_ * (input_floats_ + sum_floats_) + OddLines(channels_);
  }

  // Returns false if a result is not finite.
  bool Run(const Context& context, const Operands& at, float* scratch) const {
    std::atomic<bool> finite = true;
    ForEachProductPiece(context, products_, [&](const Piece& piece) {
      if (!finite) return;
      const int64_t width = RoundUp(piece.filters.count, kPanelColumns);
      const Terms inputs = {scratch + piece.lane * LaneFloats(), input_floats_,
                            OddLines(channels_)};
      const Terms sums = {inputs.data + terms_ * input_floats_, sum_floats_, width};
      if (!piece.prepared) {
        float* zeros = sums.data + terms_ * sum_floats_;
        std::fill_n(zeros, channels_, 0.0F);
        ImageToTerms(tile_, at.x, piece.rows, zeros, inputs);
      }
      for (int64_t term = 0; term < terms_; ++term) {
        const std::byte* next =
            term + 1 < terms_ ? at.w.From(term + 1, piece.filters.first) : nullptr;
        MultiplyPanels({.m = piece.rows.count,
                        .n = width,
                        .k = channels_,
                        .x = inputs.data + term * inputs.term_stride,
                        .x_stride = inputs.tile_stride,
                        .y_dtype = at.w.dtype,
                        .y = at.w.From(term, piece.filters.first),
                        .panel_stride = at.w.panel_stride(),
                        .out = sums.data + term * sums.term_stride,
                        .out_stride = sums.tile_stride,
                        .next = next});
      }
      if (!TermsToResults(tile_, at.x, piece.rows, piece.filters, sums, at.out)) finite = false;
    });
    return finite;
  }

  int64_t TapFloats() const { return 9 * channels_ * RoundUp(products_.filters, kPanelColumns); }

  // Works the taps out of the terms again, as Packing::kDirect has them.
  Weights Taps(const Context& context, const Weights& w, float* to) const {
    const int64_t side = tile_ + 2;
    context.ForEachPiece(w.panels * 9, [&](int64_t piece) {
      const int64_t tap = piece % 9;
      float* sums = to + piece * w.panel_stride();
      std::fill_n(sums, w.panel_stride(), 0.0F);
      for (int64_t term = 0; term < terms_; ++term) {
        const auto share = static_cast<float>(winograd::TermInTap(tile_, term / side, tap / 3) *
                                              winograd::TermInTap(tile_, term % side, tap % 3));
        const StoredMatrix panel = {w.dtype, w.From(term, piece / 9 * kPanelColumns), kPanelColumns,
                                    1};
        for (int64_t channel = 0; share != 0 && channel < channels_; ++channel) {
          float wide[kPanelColumns];
          const float* row = AsFloats(panel.From(channel, 0), 1, kPanelColumns, wide).data;
          for (int j = 0; j < kPanelColumns; ++j)
            sums[channel * kPanelColumns + j] += share * row[j];
        }
      }
    });
    return {DType::kFloat32, reinterpret_cast<const std::byte*>(to), w.panels, 9 * channels_};
  }

 private:
  static constexpr int64_t kMostFilters = 64;

  int64_t tile_;
  int64_t terms_;
  int64_t channels_;
  Products products_;
  // Of one term.
  int64_t input_floats_;
  int64_t sum_floats_;
};

float* FloatsOf(const Context& context, const View& view) {
  return reinterpret_cast<float*>(context.data(view));
}

void ForEachRunOfWindows(const Context& context, const Images& x, const View& out,
                         absl::FunctionRef<void(Run)> run) {
  const int64_t taps =
      std::min(x.rows.kernel, x.rows.size) * std::min(x.columns.kernel, x.columns.size);
  context.ForEachRange(out.size() / x.channels, context.ItemsPerPiece(taps * x.channels),
                       [&](int64_t begin, int64_t end) { run({begin, end - begin}); });
}

void RunConvolution(const Context& context, const Step& step, const PackedConvolution& op) {
  const View& w = step.inputs[1];
  const View& out = step.outputs[0];
  Operands at = {
      .x = {FloatsOf(context, step.inputs[0]), step.inputs[0].shape[3], op.rows, op.columns},
      .out = {.data = FloatsOf(context, out),
              .filters = out.shape[3],
              .bias = op.has_bias ? FloatsOf(context, step.inputs[2]) : nullptr,
              .addend = op.has_addend ? FloatsOf(context, step.inputs.back()) : nullptr,
              .relu = op.relu,
              .ceiling = op.ceiling}};
  if (op.packing == Packing::kDepthwise) {
    return ForEachRunOfWindows(context, at.x, out, [&](Run windows) {
      FilterChannelWindows(at.x, windows, FloatsOf(context, w), at.out);
    });
  }
  at.w = {w.dtype, context.data(w), w.shape[1], w.shape[2]};
  auto* scratch = reinterpret_cast<float*>(context.scratch);
  if (op.by_winograd()) {
    // It subtracts inputs from each other, and so makes NaN of an infinity and spreads that over a
    // tile. Then the direct way follows.
    const Winograd winograd(step, op);
    if (winograd.Run(context, at, scratch)) return;
    at.w = winograd.Taps(context, at.w, scratch);
    scratch += winograd.TapFloats();
  }
  Direct(step, op).Run(context, at, scratch);
}

size_t ConvolutionScratch(const Step& step, const PackedConvolution& op, int threads) {
  if (op.packing == Packing::kDepthwise) return 0;
  int64_t floats = threads * Direct(step, op).LaneFloats();
  if (op.by_winograd()) {
    const Winograd winograd(step, op);
    floats = std::max(winograd.TapFloats() + floats, threads * winograd.LaneFloats());
  }
  return floats * sizeof(float);
}

void RunPool(const Context& context, const Step& step, const PoolChannels& op) {
  const Images x = {FloatsOf(context, step.inputs[0]), step.inputs[0].shape[3], op.windows.rows,
                    op.windows.columns};
  ForEachRunOfWindows(context, x, step.outputs[0], [&](Run windows) {
    PoolChannelWindows(x, windows, op.windows, FloatsOf(context, step.outputs[0]));
  });
}

}  // namespace

void AddChannelsLastKernels(KernelSet& kernels) {
  kernels.Add<PackedConvolution, RunConvolution, ConvolutionScratch>({DType::kFloat32});
  kernels.Add<PoolChannels, RunPool>({DType::kFloat32});
}

}  // namespace tensord::cpu
