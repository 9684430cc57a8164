#include "kernels/cuda/kernels/contraction_parameters.h"
#include "kernels/cuda/kernels/kernel_set.h"
#include "kernels/cuda/kernels/normalize_sum.h"
#include "kernels/cuda/kernels/pool_channels.h"
#include "kernels/graph/primitives/convolution_nhwc.h"

namespace tensord::cuda {
namespace {

static_assert(kMostOuterAxes + 2 >= kMaxRank);

ProductTiles TilesOf(int64_t matrices, int64_t m, int64_t n, int64_t k) {
  const int64_t across = CeilDiv(n, kProductTile);
  const int64_t down = CeilDiv(m, kProductTile);
  return {m, n, k, MakeDivisor(across), MakeDivisor(down), matrices * across * down};
}

StridedMatrix MatrixOf(const Launcher& launcher, int input) {
  const View& view = launcher.step.inputs[input];
  return {launcher.context.inputs[input], view.strides[view.rank() - 2], view.strides.back()};
}

void LaunchMatrixProduct(const MatrixProduct& op, const Launcher& launcher) {
  const Views& in = launcher.step.inputs;
  const View& out = launcher.step.outputs[0];
  const int rank = out.rank() - 2;
  const int64_t m = out.shape[rank];
  const int64_t n = out.shape.back();
  const bool adds = in.size() > 2;
  MatrixProductParameters p = {.tiles = TilesOf(out.size() / (m * n), m, n, in[0].shape.back()),
                               .x = MatrixOf(launcher, 0),
                               .y = MatrixOf(launcher, 1),
                               .addend = adds ? MatrixOf(launcher, 2) : StridedMatrix{},
                               .out = launcher.context.outputs[0],
                               .alpha = op.alpha,
                               .dtype = out.dtype,
                               .epilogue = op.epilogue,
                               .rank = rank,
                               .guard = launcher.guard()};
  for (int axis = 0; axis < rank; ++axis) {
    p.axes[rank - 1 - axis] = {MakeDivisor(out.shape[axis]), in[0].strides[axis],
                               in[1].strides[axis], adds ? in[2].strides[axis] : 0};
  }
  launcher.Launch("matmul", MatrixProductKernel(out.dtype), {p.tiles.count}, p);
}

View WithChannelsFirst(View x, bool are_last) {
  if (are_last) x.shape = {x.shape[0], x.shape[3], x.shape[1], x.shape[2]};
  return x;
}

void LaunchConvolution(const Convolution& op, const Launcher& launcher) {
  const Step& step = launcher.step;
  const bool last = step.primitive.Is<ConvolutionNhwc>();
  const View x = WithChannelsFirst(step.inputs[0], last);
  const View w = WithChannelsFirst(step.inputs[1], last);
  const View out = WithChannelsFirst(step.outputs[0], last);
  const int64_t channels = x.shape[1] / op.groups;
  const int64_t places = NumElements(Dims(out.shape).subspan(2));
  const int64_t taps = NumElements(Dims(w.shape).subspan(2));
  ConvolutionParameters p = {
      .tiles = TilesOf(op.groups, out.shape[1] / op.groups, out.shape[0] * places, channels * taps),
      .x = launcher.context.inputs[0],
      .w = launcher.context.inputs[1],
      .bias = launcher.step.inputs.size() > 2 ? launcher.context.inputs[2] : nullptr,
      .addend =
          step.inputs.size() > ConvolutionNhwc::kAddend ? launcher.context.inputs.back() : nullptr,
      .out = launcher.context.outputs[0],
      .groups = op.groups,
      .channels = channels,
      .plane = NumElements(Dims(x.shape).subspan(2)),
      .places = MakeDivisor(places),
      .taps = MakeDivisor(taps),
      .dtype = out.dtype,
      .epilogue = op.epilogue,
      .transposed = op.transposed,
      .channels_last = last,
      .rank = x.rank() - 2,
      .guard = launcher.guard()};
  for (int i = 0; i < p.rank; ++i) {
    p.axes[p.rank - 1 - i] = {.places = MakeDivisor(out.shape[i + 2]),
                              .kernel = MakeDivisor(w.shape[i + 2]),
                              .stride = MakeDivisor(op.strides[i]),
                              .size = x.shape[i + 2],
                              .dilation = op.dilations[i],
                              .pad = op.pads[i]};
  }
  launcher.Launch("convolution", ConvolutionKernel(out.dtype), {p.tiles.count}, p);
}

void LaunchPoolChannels(const PoolChannels& op, const Launcher& launcher) {
  const View& out = launcher.step.outputs[0];
  const std::byte* x = launcher.context.inputs[0];
  std::byte* y = launcher.context.outputs[0];
  const int lanes =
      WordBytes(Address(x) | Address(y) | out.shape[3] * sizeof(float)) == kWidestWord ? 4 : 1;
  const PoolChannelsParameters p = {.op = op.windows,
                                    .x = x,
                                    .out = y,
                                    .count = out.size() / lanes,
                                    .packs = MakeDivisor(out.shape[3] / lanes),
                                    .columns = MakeDivisor(out.shape[2]),
                                    .rows = MakeDivisor(out.shape[1]),
                                    .guard = launcher.guard()};
  launcher.Launch("pool_channels", PoolChannelsKernel(lanes), {CeilDiv(p.count, kBlock)}, p);
}

void LaunchNormalizeSum(const NormalizeSum& op, const Launcher& launcher) {
  const auto& in = launcher.context.inputs;
  const auto& out = launcher.context.outputs;
  const View& x = launcher.step.inputs[0];
  // Half floats need half the alignment.
  uint64_t addresses = (Address(in[0]) | Address(out[0])) << 1;
  for (size_t i = 1; i < in.size(); ++i) addresses |= Address(in[i]);
  for (size_t i = 1; i < out.size(); ++i) addresses |= Address(out[i]);
  const NormalizeSumParameters p = {.op = op.rows,
                                    .x = in[0],
                                    .residual = in[1],
                                    .scale = in[NormalizeSum::kScale],
                                    .bias = in.size() > NormalizeSum::kBias ? in.back() : nullptr,
                                    .narrow = out[0],
                                    .wide = op.gives_wide ? out[1] : nullptr,
                                    .sum = op.gives_sum ? out.back() : nullptr,
                                    .rows = x.shape[0],
                                    .length = static_cast<int>(x.shape[1]),
                                    .in_quads = WordBytes(addresses) == kWidestWord,
                                    .guard = launcher.guard()};
  const auto warps = static_cast<int>(CeilDiv(p.length, int64_t{kSummedByThread} * 32));
  launcher.Launch("normalize_sum", NormalizeSumKernel(x.dtype), {.x = p.rows, .block = 32 * warps},
                  p);
}

void LaunchGroupedProduct(const GroupedProduct& /*op*/, const Launcher& launcher) {
  const View& w = launcher.step.inputs[1];
  const View& out = launcher.step.outputs[0];
  launcher.Launch(
      "grouped_matmul", GroupedProductKernel(out.dtype), {CeilDiv(out.size(), kBlock)},
      GroupedProductParameters{.x = launcher.context.inputs[0],
                               .w = MatrixOf(launcher, 1),
                               .group_stride = w.strides[0],
                               .ids = reinterpret_cast<const int64_t*>(launcher.context.inputs[2]),
                               .out = launcher.context.outputs[0],
                               .count = out.size(),
                               .k = w.shape[1],
                               .n = MakeDivisor(out.shape[2]),
                               .picks = MakeDivisor(out.shape[1]),
                               .dtype = out.dtype,
                               .guard = launcher.guard()});
}

void LaunchDeterminant(const Determinant& /*op*/, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  launcher.Launch(
      "determinant", DeterminantKernel(),
      {.x = x.shape[0], .block = x.shape[1] <= 16 ? 32 : kBlock},
      DeterminantParameters{.x = reinterpret_cast<const double*>(launcher.context.inputs[0]),
                            .copies = reinterpret_cast<double*>(launcher.context.scratch),
                            .out = reinterpret_cast<double*>(launcher.context.outputs[0]),
                            .count = x.shape[0],
                            .n = MakeDivisor(x.shape[1]),
                            .guard = launcher.guard()});
}

size_t DeterminantScratch(const Determinant& /*op*/, const Step& step) {
  return step.inputs[0].bytes();
}

}  // namespace

void AddContractionKernels(KernelSet& kernels) {
  kernels.Add<MatrixProduct, LaunchMatrixProduct>(kProductTypes);
  kernels.Add<Convolution, LaunchConvolution>(kConvolutionTypes);
  kernels.Add<ConvolutionNhwc, LaunchConvolution>(ConvolutionNhwc::kTypes);
  kernels.Add<PoolChannels, LaunchPoolChannels>({DType::kFloat32});
  kernels.Add<NormalizeSum, LaunchNormalizeSum>(NormalizeSum::kTypes);
  kernels.Add<GroupedProduct, LaunchGroupedProduct>(kFloatTypes);
  kernels.Add<Determinant, LaunchDeterminant, DeterminantScratch>({DType::kFloat64});
  AddAttentionKernels(kernels);
}

}  // namespace tensord::cuda
