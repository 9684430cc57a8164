// Two ways for images of one or two axes. Each copies the rows that a band of the output reads into
// scratch memory, padded and in the order that its kernel wants, so that it all stays in the cache.
#include <array>
#include <atomic>

#include "kernels/cpu/contraction/convolution.h"
#include "kernels/cpu/contraction/onednn.h"

namespace tensord::cpu {
namespace {

// One spatial axis. A line is an image of one row.
struct Axis {
  Axis(const Geometry& g, int from_end) {
    const int i = g.axes() - from_end;
    if (i < 0) return;
    image = g.image[i];
    places = g.places[i];
    kernel = g.kernel[i];
    stride = g.op.strides[i];
    dilation = g.op.dilations[i];
    pad = g.op.pads[i];
  }

  // How much of the padded image this many places read.
  int64_t Reach(int64_t count) const { return (count - 1) * stride + (kernel - 1) * dilation + 1; }
  // The most places that read no more than this; 0 if one does.
  int64_t PlacesWithin(int64_t reach) const {
    return reach < Reach(1) ? 0 : std::min(places, (reach - Reach(1)) / stride + 1);
  }
  bool IsModest() const { return stride <= 4 && dilation <= 64 && kernel <= 64 && pad <= 4096; }

  int64_t image = 1;
  int64_t places = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
};

constexpr int64_t kMostTaps = 128;
constexpr int64_t kPlaneFloats = 16384;

// A row of the band holds the elements for each remainder of the stride apart, so that neighbouring
// places read neighbouring elements.
struct DepthwisePlan {
  explicit DepthwisePlan(const Geometry& g) : down(g, 2), along(g, 1) {
    if (g.op.transposed || g.axes() > 2 || g.channels != 1 || g.filters > 4 || g.taps > kMostTaps ||
        !down.IsModest() || !along.IsModest()) {
      return;
    }
    columns = EvenPart(along.places, 1024, 16);
    phase = columns + (along.Reach(1) - 1) / along.stride;
    row = phase * along.stride;
    const int64_t most = down.PlacesWithin(kPlaneFloats / row);
    if (most > 0) rows = EvenPart(down.places, most >= 4 ? most / 4 * 4 : most, most >= 4 ? 4 : 1);
  }

  Axis down;
  Axis along;
  int64_t rows = 0;  // Of the output, in a band; 0 if this way does not suit.
  int64_t columns = 0;
  int64_t phase = 0;
  int64_t row = 0;
};

constexpr size_t kDepthwiseLaneBytes = (kPlaneFloats + kMostLanes) * sizeof(float);

// Copies what lies inside the plane, and leaves the padding as it is.
void FillBand(const DepthwisePlan& plan, const float* plane, int64_t top, int64_t left,
              int64_t rows, float* band) {
  const Axis& along = plan.along;
  const int64_t first_row = top * plan.down.stride - plan.down.pad;
  const Interval lines = Inside(first_row, 1, plan.down.Reach(rows), plan.down.image);
  for (int64_t phase = 0; phase < along.stride && lines.begin < lines.end; ++phase) {
    const int64_t first = left * along.stride - along.pad + phase;
    const Interval part = Inside(first, along.stride, plan.phase, along.image);
    if (part.begin == part.end) continue;
    BestBlockLoops().copy(
        {plane + (first_row + lines.begin) * along.image + (first + part.begin * along.stride),
         along.image, along.stride},
        {band + lines.begin * plan.row + phase * plan.phase + part.begin, plan.row,
         lines.end - lines.begin, part.end - part.begin});
  }
}

// The floats of a band of the input, and of one of the output.
constexpr int64_t kBandFloats = int64_t{1} << 17;
constexpr size_t kRoutineBytes = size_t{1} << 20;
constexpr size_t kLibraryLaneBytes = 2 * kBandFloats * sizeof(float) + kRoutineBytes;

// The most rows of the output that a band may have; 0 if oneDNN does not suit. It pays where there
// are enough places to share the cost of arranging the weights.
int64_t MostBandRows(const Geometry& g) {
  const Axis down(g, 2);
  const Axis along(g, 1);
  if (g.op.transposed || g.axes() != 2 || g.op.groups != 1 || g.taps == 1 || g.filters < 16 ||
      g.batch * g.place_count < 256 || along.places < 6 || !down.IsModest() || !along.IsModest() ||
      along.places > kBandFloats / g.filters || along.pad >= along.Reach(1) ||
      along.Reach(along.places) - along.pad - along.image >= along.Reach(1)) {
    return 0;
  }
  const int64_t row_outputs = along.places * g.filters;
  return std::min({down.PlacesWithin(kBandFloats / (along.image * g.channels)),
                   kBandFloats / row_outputs,
                   4 * kMostPieceWork / row_outputs / (g.channels * g.taps)});
}

size_t WeightRoom(const Geometry& g) {
  return RoundUp(g.filters, 64) * RoundUp(g.channels, 16) * g.taps * sizeof(float);
}

// One routine serves all bands, so a last one that is short is computed whole. This picks the
// height that the slowest thread is done with soonest.
int64_t ChooseBandRows(const Geometry& g, int64_t most, int threads) {
  int64_t best = most;
  int64_t least_cost = INT64_MAX;
  for (int64_t rows = most; rows >= 1; --rows) {
    const int64_t turns = DivideUp(g.batch * DivideUp(g.places[0], rows), threads);
    // A band costs about 16 places more than its own.
    const int64_t cost = turns * (rows * g.places[1] + 16);
    if (cost < least_cost) std::tie(best, least_cost) = std::pair(rows, cost);
  }
  return best;
}

}  // namespace

size_t DepthwiseScratch(const Geometry& g, int threads) {
  return DepthwisePlan(g).rows == 0 ? 0 : threads * kDepthwiseLaneBytes;
}

void ConvolveDepthwise(const Context& context, const Geometry& g,
                       const ConvolutionData<float>& data) {
  const DepthwisePlan plan(g);
  const Axis& down = plan.down;
  const Axis& along = plan.along;
  std::array<int64_t, kMostTaps> offsets;
  for (int64_t tap = 0; tap < g.taps; ++tap) {
    const int64_t across = tap % along.kernel * along.dilation;
    offsets[tap] = tap / along.kernel * down.dilation * plan.row +
                   across % along.stride * plan.phase + across / along.stride;
  }
  const int64_t planes = g.batch * g.op.groups;
  const int64_t across = DivideUp(along.places, plan.columns);
  const int64_t bands = DivideUp(down.places, plan.rows) * across;
  const int64_t grain = context.ItemsPerPiece((plan.rows * plan.columns + 64) * g.filters * 2);
  // A piece is the same band of several planes, which all have the same padding.
  context.ForEachPieceInLane(DivideUp(planes, grain) * bands, [&](int64_t piece, int lane) {
    auto* band = reinterpret_cast<float*>(data.scratch + lane * kDepthwiseLaneBytes);
    const int64_t top = piece % bands / across * plan.rows;
    const int64_t left = piece % across * plan.columns;
    const int64_t rows = std::min(plan.rows, down.places - top);
    std::fill_n(band, down.Reach(rows) * plan.row + kMostLanes, 0.0F);
    const int64_t first = piece / bands * grain;
    for (int64_t plane = first; plane < std::min(planes, first + grain); ++plane) {
      FillBand(plan, data.x + plane * g.image_size, top, left, rows, band);
      for (int64_t i = 0; i < g.filters; ++i) {
        const int64_t filter = plane % g.op.groups * g.filters + i;
        const Block<float> out = {
            data.out + (plane * g.filters + i) * g.place_count + top * along.places + left,
            along.places, rows, std::min(plan.columns, along.places - left)};
        BestBlockLoops().filter(band, down.stride * plan.row, data.w + filter * g.taps,
                                offsets.data(), g.taps,
                                data.bias != nullptr ? data.bias[filter] : 0, out);
        Finish(across == 1 ? Block<float>{out.data, 0, 1, rows * out.columns} : out, 1, {},
               g.op.epilogue);
      }
    }
  });
}

size_t LibraryScratch(const Geometry& g, int threads) {
  return MostBandRows(g) == 0 ? 0 : WeightRoom(g) + threads * kLibraryLaneBytes;
}

bool ConvolveByLibrary(const Context& context, const Geometry& g,
                       const ConvolutionData<float>& data) {
  const int64_t most_rows = MostBandRows(g);
  if (most_rows == 0 || g.Work() < static_cast<double>(context.tuning.piece_bytes << 8)) {
    return false;
  }
  const Axis down(g, 2);
  const Axis along(g, 1);
  const int64_t rows = ChooseBandRows(g, most_rows, context.threads());
  const auto routine =
      onednn::Find(onednn::ConvolutionShape{.channels = g.channels,
                                            .filters = g.filters,
                                            .input = {down.Reach(rows), along.image},
                                            .kernel = {down.kernel, along.kernel},
                                            .output = {rows, along.places},
                                            .strides = {down.stride, along.stride},
                                            .dilations = {down.dilation, along.dilation},
                                            .pad = along.pad});
  auto* weights = reinterpret_cast<float*>(data.scratch);
  if (routine == nullptr || routine->scratch_bytes() > kRoutineBytes ||
      routine->weight_bytes() > WeightRoom(g) || !routine->Arrange(data.w, weights)) {
    return false;
  }
  const BlockLoops& loops = BestBlockLoops();
  const int64_t bands = DivideUp(down.places, rows);
  const int64_t row_floats = along.image * g.channels;
  std::atomic<bool> failed = false;
  context.ForEachPieceInLane(g.batch * bands, [&](int64_t piece, int lane) {
    Carver carver(data.scratch + WeightRoom(g) + lane * kLibraryLaneBytes);
    auto* band = carver.Take<float>(down.Reach(rows) * row_floats);
    auto* results = carver.Take<float>(rows * along.places * g.filters);
    const int64_t image = piece / bands;
    const int64_t top = piece % bands * rows;
    const int64_t first_row = top * down.stride - down.pad;
    const Interval lines = Inside(first_row, 1, down.Reach(rows), down.image);
    std::fill_n(band, lines.begin * row_floats, 0.0F);
    std::fill(band + lines.end * row_floats, band + down.Reach(rows) * row_floats, 0.0F);
    if (lines.begin < lines.end) {
      const float* planes = data.x + image * g.channels * g.image_size;
      loops.copy({planes + (first_row + lines.begin) * along.image, 1, g.image_size},
                 {band + lines.begin * row_floats, g.channels,
                  (lines.end - lines.begin) * along.image, g.channels});
    }
    if (!routine->Run(band, weights, results, carver.Take<std::byte>(kRoutineBytes))) failed = true;
    for (int64_t filter = 0; filter < g.filters; filter += 16) {
      const Block<float> out = {
          data.out + (image * g.filters + filter) * g.place_count + top * along.places,
          g.place_count, std::min<int64_t>(16, g.filters - filter),
          std::min(rows, down.places - top) * along.places};
      loops.copy({results + filter, 1, g.filters}, out);
      Finish(out, 1, data.Bias(filter), g.op.epilogue);
    }
  });
  return !failed;
}

}  // namespace tensord::cpu
