// The convolution of programs that were laid out for a GPU, by way of float32 copies with the
// channels first.
#include "kernels/graph/primitives/convolution_nhwc.h"

#include "kernels/cpu/contraction/convolution.h"
#include "kernels/cpu/contraction/gpu_steps.h"

namespace tensord::cpu {
namespace {

// The same sums of float32 with the channels first, without the addend and the epilogue.
Step Planar(const Step& step, Convolution op) {
  const auto turned = [](const View& x) {
    const Shape shape = {x.shape[0], x.shape[3], x.shape[1], x.shape[2]};
    return View{0, DType::kFloat32, shape, DenseStrides(shape)};
  };
  op.epilogue = Epilogue::kNone;
  return {
      std::move(op), {turned(step.inputs[0]), turned(step.inputs[1])}, {turned(step.outputs[0])}};
}

// An operand's elements as float32: where they lie, or else in `buffer`.
const float* Floats(const Context& context, const View& x, float* buffer) {
  if (x.dtype == DType::kFloat32) return reinterpret_cast<const float*>(context.data(x));
  context.ForEachRange(x.size(), context.ItemsPerPiece(sizeof(float)),
                       [&](int64_t begin, int64_t end) {
                         BestBlockLoops().widen(x.dtype, context.data(x) + begin * sizeof(Float16),
                                                end - begin, buffer + begin);
                       });
  return buffer;
}

// Transposes each of `count` matrices.
void Turn(const Context& context, const float* from, int64_t count, int64_t rows, int64_t columns,
          float* to) {
  const int64_t grain = context.ItemsPerPiece(columns * sizeof(float));
  context.ForEachRange(count * rows, grain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t row = begin % rows;
      const int64_t taken = std::min(end - begin, rows - row);
      BestBlockLoops().copy({from + begin * columns, 1, columns},
                            {to + (begin - row) * columns + row, rows, columns, taken});
      begin += taken;
    }
  });
}

struct Space {
  Space(const Step& step, Carver& carver)
      : x(carver.Take<float>(step.inputs[0].size())),
        w(carver.Take<float>(step.inputs[1].size())),
        bias(carver.Take<float>(step.inputs[2].size())),
        sums(carver.Take<float>(step.outputs[0].size())),
        passing(carver.Take<float>(
            std::max({step.inputs[0].size(), step.inputs[1].size(), step.outputs[0].size()}))),
        rest(carver.Take<std::byte>(0)) {}

  float* x;
  float* w;
  float* bias;
  float* sums;
  float* passing;
  std::byte* rest;
};

void RunNhwc(const Context& context, const Step& step, const ConvolutionNhwc& op) {
  const Step planar = Planar(step, op);
  const Geometry g(planar, *planar.primitive.As<Convolution>());
  Carver carver(context.scratch);
  const Space space(step, carver);
  const View& out = step.outputs[0];
  const int64_t filters = out.shape[3];
  Turn(context, Floats(context, step.inputs[0], space.passing), g.batch, g.image_size,
       step.inputs[0].shape[3], space.x);
  Turn(context, Floats(context, step.inputs[1], space.passing), filters, g.taps, g.channels,
       space.w);
  ConvolveFloats(
      context, g,
      {space.x, space.w, Floats(context, step.inputs[2], space.bias), space.sums, space.rest});

  float* y = IsHalf(out.dtype) ? space.passing : reinterpret_cast<float*>(context.data(out));
  Turn(context, space.sums, g.batch, filters, g.place_count, y);
  const bool adds = step.inputs.size() > ConvolutionNhwc::kAddend;
  const float* addend = adds ? Floats(context, step.inputs.back(), space.sums) : nullptr;
  context.ForEachRange(out.size(), context.ItemsPerPiece(sizeof(float)),
                       [&](int64_t begin, int64_t end) {
                         Finish(Block<float>{y + begin, 0, 1, end - begin}, 1,
                                {adds ? addend + begin : nullptr, 0, 1}, op.epilogue);
                         if (!IsHalf(out.dtype)) return;
                         BestBlockLoops().narrow(out.dtype, y + begin, end - begin,
                                                 context.data(out) + begin * sizeof(Float16));
                       });
}

size_t NhwcScratch(const Step& step, const ConvolutionNhwc& op, int threads) {
  Carver carver;
  const Space counted(step, carver);
  const Step planar = Planar(step, op);
  return SaturatingAdd(carver.used(),
                       ConvolutionScratch(planar, *planar.primitive.As<Convolution>(), threads));
}

}  // namespace

void AddNhwcConvolutionKernel(KernelSet& kernels) {
  kernels.Add<ConvolutionNhwc, RunNhwc, NhwcScratch>(ConvolutionNhwc::kTypes);
}

}  // namespace tensord::cpu
