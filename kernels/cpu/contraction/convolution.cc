// Convolution of any shape as a matrix product: the weights times patches, a matrix with a row for
// each channel and tap and a column for each place, of which only a block exists at a time.
#include "kernels/cpu/contraction/convolution.h"

#include <array>

namespace tensord::cpu {
namespace {

constexpr int64_t kPatchRows = 256;
constexpr int64_t kPatchColumns = 128;
// Not a power of two, which would put all rows in a few sets of the cache.
constexpr int64_t kPatchStride = kPatchColumns + 16;

size_t LaneBytes(size_t element_bytes) {
  return kGemmScratchBytes + kPatchRows * kPatchStride * element_bytes;
}

// Neighbouring columns of a block, which one tap joins to evenly spaced elements of the image.
struct Run {
  int64_t column;
  int64_t length;
  int64_t source;
};

// Finds the runs of a block of places.
class RunFinder {
 public:
  RunFinder(const Geometry& g, int64_t first, int64_t count) : g_(g), count_(count) {
    for (int axis = g.axes() - 1; axis >= 0; --axis) {
      start_[axis] = first % g.places[axis];
      first /= g.places[axis];
    }
  }

  // In rising order; valid until the next call.
  absl::Span<const Run> Find(int64_t tap) {
    const int last = g_.axes() - 1;
    std::array<int64_t, kMaxRank> shift;
    for (int axis = last; axis >= 0; --axis) {
      shift[axis] = tap % g_.kernel[axis] * g_.op.dilations[axis] - g_.op.pads[axis];
      tap /= g_.kernel[axis];
    }
    const int64_t step = g_.op.strides[last];
    const Interval inside = Inside(shift[last], step, g_.places[last], g_.image[last]);
    std::array<int64_t, kMaxRank> at = start_;
    size_t found = 0;
    for (int64_t column = 0; column < count_;) {
      const int64_t length = std::min(g_.places[last] - at[last], count_ - column);
      const int64_t begin = std::max(inside.begin, at[last]);
      const int64_t end = std::min(inside.end, at[last] + length);
      int64_t row = begin < end ? 0 : -1;
      for (int axis = 0; axis < last && row >= 0; ++axis) {
        const int64_t position = at[axis] * g_.op.strides[axis] + shift[axis];
        row = position >= 0 && position < g_.image[axis] ? row * g_.image[axis] + position : -1;
      }
      if (row >= 0) {
        runs_[found++] = {.column = column + begin - at[last],
                          .length = end - begin,
                          .source = row * g_.image[last] + (begin * step + shift[last])};
      }
      column += length;
      at[last] = 0;
      for (int axis = last - 1; axis >= 0 && ++at[axis] == g_.places[axis]; --axis) at[axis] = 0;
    }
    return {runs_.data(), found};
  }

 private:
  const Geometry& g_;
  const int64_t count_;
  std::array<int64_t, kMaxRank> start_ = {};
  std::array<Run, kPatchColumns> runs_;
};

template <typename T>
void CopyBlock(const Matrix<T>& from, const Block<T>& to) {
  if constexpr (std::is_same_v<T, float>) {
    BestBlockLoops().copy(from, to);
  } else {
    for (int64_t r = 0; r < to.rows; ++r) {
      for (int64_t j = 0; j < to.columns; ++j) to.data[r * to.stride + j] = *from.From(r, j).data;
    }
  }
}

// Fills the rows of one tap, one for each of the planes from `planes` on.
template <typename T>
void GatherTap(const Geometry& g, absl::Span<const Run> runs, const T* planes, const Block<T>& to) {
  const int64_t step = g.op.strides.back();
  for (size_t i = 0; i < runs.size();) {
    // Runs that lie as far apart in the image as here are copied as one, padding and all.
    const Run& run = runs[i];
    for (++i; i < runs.size() && step == 1; ++i) {
      if (runs[i].source - run.source != runs[i].column - run.column) break;
    }
    const int64_t length = runs[i - 1].column + runs[i - 1].length - run.column;
    CopyBlock<T>({planes + run.source, g.image_size, step},
                 {to.data + run.column, to.stride, to.rows, length});
  }
  int64_t column = 0;
  for (size_t i = 0; i <= runs.size(); ++i) {
    for (const int64_t end = i < runs.size() ? runs[i].column : to.columns; column < end;
         ++column) {
      for (int64_t r = 0; r < to.rows; ++r) to.data[r * to.stride + column] = 0;
    }
    if (i < runs.size()) column += runs[i].length;
  }
}

bool IsPointwise(const Geometry& g) {
  const auto is = [](int64_t value) { return [value](int64_t x) { return x == value; }; };
  return g.taps == 1 && g.image == g.places && std::ranges::all_of(g.op.strides, is(1)) &&
         std::ranges::all_of(g.op.pads, is(0));
}

// out [filters, places from `first` on] = w times the patches of `planes`.
template <typename T>
void MultiplyPatches(const Context& context, const Geometry& g, const T* planes, const T* w,
                     int64_t first, const Block<T>& out, std::byte* scratch) {
  const int64_t depth = g.channels * g.taps;
  BlockProduct<T> p = {out.rows, out.columns, depth, {w, depth, 1}, {}, out.data, out.stride};
  if (IsPointwise(g)) {
    p.y = {planes + first, g.image_size, 1};
    return GemmUntilStopped(context, p, scratch);
  }
  T* patches = reinterpret_cast<T*>(scratch + kGemmScratchBytes);
  RunFinder finder(g, first, out.columns);
  const int64_t rows = EvenPart(depth, kPatchRows, 1);
  p.y = {patches, kPatchStride, 1};
  for (int64_t row = 0; row < depth && !context.stopped(); row += rows) {
    p.k = std::min(rows, depth - row);
    for (int64_t i = 0; i < std::min(p.k, g.taps); ++i) {
      GatherTap<T>(g, finder.Find((row + i) % g.taps), planes + (row + i) / g.taps * g.image_size,
                   {patches + i * kPatchStride, g.taps * kPatchStride, DivideUp(p.k - i, g.taps),
                    out.columns});
    }
    p.x.data = w + row;
    p.accumulate = row > 0;
    Gemm(p, scratch);
  }
}

template <typename T>
void ConvolveByPatches(const Context& context, const Geometry& g, const ConvolutionData<T>& data) {
  const int64_t columns = EvenPart(g.place_count, kPatchColumns, 32);
  const int64_t across = DivideUp(g.place_count, columns);
  const int64_t images = g.batch * g.op.groups;
  int64_t rows = EvenPart(g.filters, 516, 6);
  // Each block of filters gathers the patches anew, so they are split only to feed the threads.
  const bool shares = context.threads() > 1 && g.Work() >= 2 * kLeastPieceWork;
  while (shares && rows >= 96 &&
         images * across * DivideUp(g.filters, rows) < 2 * context.threads()) {
    rows = RoundUp(rows / 2, 6);
  }
  const int64_t down = DivideUp(g.filters, rows);
  const int64_t blocks = images * down * across;
  const auto grain = static_cast<int64_t>(kLeastPieceWork / (g.Work() / blocks + 4096)) + 1;
  context.ForEachPieceInLane(DivideUp(blocks, grain), [&](int64_t piece, int lane) {
    for (int64_t block = piece * grain; block < std::min(blocks, (piece + 1) * grain); ++block) {
      const int64_t image = block / (down * across);
      const int64_t row = block / across % down * rows;
      const int64_t filter = image % g.op.groups * g.filters + row;
      const int64_t first = block % across * columns;
      const Block<T> out = {data.out + (image * g.filters + row) * g.place_count + first,
                            g.place_count, std::min(rows, g.filters - row),
                            std::min(columns, g.place_count - first)};
      MultiplyPatches(context, g, data.x + image * g.channels * g.image_size,
                      data.w + filter * g.channels * g.taps, first, out,
                      data.scratch + lane * LaneBytes(sizeof(T)));
      Finish(out, 1, data.Bias(filter), g.op.epilogue);
    }
  });
}

// The reverse of GatherTap: adds each row to its plane.
template <typename T>
void ScatterTap(const Geometry& g, absl::Span<const Run> runs, const Block<T>& from, T* planes) {
  const int64_t step = g.op.strides.back();
  for (int64_t r = 0; r < from.rows; ++r) {
    for (const Run& run : runs) {
      const T* terms = from.data + r * from.stride + run.column;
      T* sums = planes + r * g.image_size + run.source;
      for (int64_t j = 0; j < run.length; ++j) sums[j * step] += terms[j];
    }
  }
}

// Here the patches are the product's result, with a row for each filter and tap. Windows overlap,
// so one thread has all of a plane.
template <typename T>
void ConvolveTransposed(const Context& context, const Geometry& g, const ConvolutionData<T>& data) {
  const int64_t images = g.batch * g.op.groups;
  const int64_t planes = images * g.filters;
  context.ForEachRange(
      planes * g.image_size, context.ItemsPerPiece(sizeof(T)),
      [&](int64_t begin, int64_t end) { std::fill(data.out + begin, data.out + end, T{0}); });
  const int64_t share = DivideUp(planes, context.threads());
  const int64_t filters =
      EvenPart(g.filters, std::clamp<int64_t>(kPatchRows / g.taps, 1, share), 1);
  const int64_t down = DivideUp(g.filters, filters);
  context.ForEachPieceInLane(images * down, [&](int64_t piece, int lane) {
    std::byte* scratch = data.scratch + lane * LaneBytes(sizeof(T));
    T* patches = reinterpret_cast<T*>(scratch + kGemmScratchBytes);
    const int64_t image = piece / down;
    const int64_t filter = piece % down * filters;
    const int64_t rows = std::min(filters, g.filters - filter) * g.taps;
    const int64_t w_stride = g.filters * g.taps;
    const T* w = data.w + image % g.op.groups * g.channels * w_stride + filter * g.taps;
    const T* x = data.x + image * g.channels * g.place_count;
    T* out = data.out + (image * g.filters + filter) * g.image_size;
    for (int64_t first = 0; first < g.place_count; first += kPatchColumns) {
      const int64_t columns = std::min(kPatchColumns, g.place_count - first);
      RunFinder finder(g, first, columns);
      for (int64_t row = 0; row < rows; row += kPatchRows) {
        const int64_t m = std::min(kPatchRows, rows - row);
        GemmUntilStopped<T>(context,
                            {m,
                             columns,
                             g.channels,
                             {w + row, 1, w_stride},
                             {x + first, g.place_count, 1},
                             patches,
                             kPatchStride},
                            scratch);
        if (context.stopped()) return;
        for (int64_t i = 0; i < std::min(m, g.taps); ++i) {
          ScatterTap<T>(
              g, finder.Find((row + i) % g.taps),
              {patches + i * kPatchStride, g.taps * kPatchStride, DivideUp(m - i, g.taps), columns},
              out + (row + i) / g.taps * g.image_size);
        }
      }
    }
  });
  if (data.bias == nullptr && g.op.epilogue == Epilogue::kNone) return;
  context.ForEachRange(planes * g.image_size, context.ItemsPerPiece(sizeof(T)),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t plane = begin / g.image_size; begin < end; ++plane) {
                           const int64_t length = std::min(end, (plane + 1) * g.image_size) - begin;
                           Finish(Block<T>{data.out + begin, 0, 1, length}, 1,
                                  data.Bias(plane % (g.op.groups * g.filters)), g.op.epilogue);
                           begin += length;
                         }
                       });
}

template <typename T>
void Convolve(const Context& context, const Geometry& g, const ConvolutionData<T>& data) {
  if (g.op.transposed) return ConvolveTransposed(context, g, data);
  if constexpr (std::is_same_v<T, float>) {
    if (DepthwiseScratch(g, 1) != 0) return ConvolveDepthwise(context, g, data);
    if (ConvolveByWinograd(context, g, data) || ConvolveByLibrary(context, g, data)) return;
  }
  ConvolveByPatches(context, g, data);
}

template <typename T>
void ConvolveAs(const Context& context, const Step& step, const Geometry& g) {
  const auto input = [&](size_t i) {
    return i < step.inputs.size() ? reinterpret_cast<const T*>(context.data(step.inputs[i]))
                                  : nullptr;
  };
  Convolve<T>(context, g,
              {input(0), input(1), input(2), reinterpret_cast<T*>(context.data(step.outputs[0])),
               context.scratch});
}

// Through float32 copies of all the operands, which cost little beside the products.
void ConvolveHalves(const Context& context, const Step& step, const Geometry& g) {
  const BlockLoops& loops = BestBlockLoops();
  const View& result = step.outputs[0];
  const int64_t grain = context.ItemsPerPiece(sizeof(float));
  Carver carver(context.scratch);
  std::array<float*, 3> inputs = {};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    inputs[i] = carver.Take<float>(step.inputs[i].size());
    context.ForEachRange(step.inputs[i].size(), grain, [&](int64_t begin, int64_t end) {
      loops.widen(result.dtype, context.data(step.inputs[i]) + begin * sizeof(Float16), end - begin,
                  inputs[i] + begin);
    });
  }
  auto* out = carver.Take<float>(result.size());
  Convolve<float>(context, g, {inputs[0], inputs[1], inputs[2], out, carver.Take<std::byte>(0)});
  context.ForEachRange(result.size(), grain, [&](int64_t begin, int64_t end) {
    loops.narrow(result.dtype, out + begin, end - begin,
                 context.data(result) + begin * sizeof(Float16));
  });
}

void RunConvolution(const Context& context, const Step& step, const Convolution& op) {
  const Geometry g(step, op);
  switch (step.outputs[0].dtype) {
    case DType::kFloat32: return ConvolveAs<float>(context, step, g);
    case DType::kFloat64: return ConvolveAs<double>(context, step, g);
    case DType::kInt32: return ConvolveAs<uint32_t>(context, step, g);
    default: return ConvolveHalves(context, step, g);
  }
}

}  // namespace

void ConvolveFloats(const Context& context, const Geometry& g, const ConvolutionData<float>& data) {
  Convolve(context, g, data);
}

size_t ConvolutionScratch(const Step& step, const Convolution& op, int threads) {
  const Geometry g(step, op);
  const DType dtype = step.outputs[0].dtype;
  size_t bytes = threads * LaneBytes(std::max(SizeOf(dtype), sizeof(float)));
  if (dtype != DType::kFloat32 && !IsHalf(dtype)) return bytes;
  bytes = std::max({bytes, DepthwiseScratch(g, threads), WinogradScratch(g, threads),
                    LibraryScratch(g, threads)});
  if (!IsHalf(dtype)) return bytes;
  for (const Views* views : {&step.inputs, &step.outputs}) {
    for (const View& view : *views) bytes = SaturatingAdd(bytes, 2 * view.bytes() + kLineBytes);
  }
  return bytes;
}

Geometry::Geometry(const Step& step, const Convolution& op)
    : op(op),
      batch(step.inputs[0].shape[0]),
      channels(step.inputs[0].shape[1] / op.groups),
      filters(step.outputs[0].shape[1] / op.groups),
      image(Dims(op.transposed ? step.outputs[0].shape : step.inputs[0].shape).subspan(2)),
      places(Dims(op.transposed ? step.inputs[0].shape : step.outputs[0].shape).subspan(2)),
      kernel(Dims(step.inputs[1].shape).subspan(2)),
      image_size(NumElements(image)),
      place_count(NumElements(places)),
      taps(NumElements(kernel)) {}

double Geometry::Work() const {
  return static_cast<double>(batch * place_count) *
         static_cast<double>(op.groups * channels * filters * taps);
}

void AddConvolutionKernel(KernelSet& kernels) {
  kernels.Add<Convolution, RunConvolution, ConvolutionScratch>(kConvolutionTypes);
}

}  // namespace tensord::cpu
