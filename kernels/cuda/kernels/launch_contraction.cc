#include "kernels/cuda/kernels/contraction_parameters.h"
#include "kernels/cuda/kernels/kernel_set.h"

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

void LaunchConvolution(const Convolution& op, const Launcher& launcher) {
  const View& x = launcher.step.inputs[0];
  const View& w = launcher.step.inputs[1];
  const View& out = launcher.step.outputs[0];
  const int64_t channels = x.shape[1] / op.groups;
  const int64_t places = NumElements(Dims(out.shape).subspan(2));
  const int64_t taps = NumElements(Dims(w.shape).subspan(2));
  ConvolutionParameters p = {
      .tiles = TilesOf(op.groups, out.shape[1] / op.groups, out.shape[0] * places, channels * taps),
      .x = launcher.context.inputs[0],
      .w = launcher.context.inputs[1],
      .bias = launcher.step.inputs.size() > 2 ? launcher.context.inputs[2] : nullptr,
      .out = launcher.context.outputs[0],
      .groups = op.groups,
      .channels = channels,
      .plane = NumElements(Dims(x.shape).subspan(2)),
      .places = MakeDivisor(places),
      .taps = MakeDivisor(taps),
      .dtype = out.dtype,
      .epilogue = op.epilogue,
      .transposed = op.transposed,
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

void LaunchAttention(const Attention& op, const Launcher& launcher) {
  const Views& in = launcher.step.inputs;
  const auto operand = [&](int i) {
    const Shape& s = in[i].strides;
    return AttentionParameters::Operand{launcher.context.inputs[i], {s[0], s[1], s[2], s[3]}};
  };
  const Shape out = DenseStrides(launcher.step.outputs[0].shape);
  const int64_t kv_heads = in[1].shape[1];
  const int64_t heads = in[0].shape[1] / kv_heads;
  const int64_t across = CeilDiv(in[2].shape[3], kAttentionWidth);
  const int64_t down = CeilDiv(heads * in[0].shape[2], kProductTile);
  const AttentionParameters p = {
      .op = op,
      .q = operand(0),
      .k = operand(1),
      .v = operand(2),
      .mask = op.has_mask ? operand(Attention::kMask) : AttentionParameters::Operand{},
      .filter = op.has_filter ? operand(Attention::kFilter) : AttentionParameters::Operand{},
      .lengths = op.has_lengths ? reinterpret_cast<const int64_t*>(launcher.context.inputs.back())
                                : nullptr,
      .out = launcher.context.outputs[0],
      .out_strides = {out[0], out[op.heads_inside ? 2 : 1], out[op.heads_inside ? 1 : 2]},
      .queries = in[0].shape[2],
      .keys = in[1].shape[2],
      .depth = in[0].shape[3],
      .width = in[2].shape[3],
      .heads = MakeDivisor(heads),
      .kv_heads = MakeDivisor(kv_heads),
      .across = MakeDivisor(across),
      .down = MakeDivisor(down),
      .tiles = in[0].shape[0] * kv_heads * down * across,
      .dtype = in[0].dtype,
      .mask_dtype = in[op.has_mask ? 3 : 0].dtype,
      .guard = launcher.guard()};
  launcher.Launch("attention", AttentionKernel(), {p.tiles}, p);
}

}  // namespace

void AddContractionKernels(KernelSet& kernels) {
  kernels.Add<MatrixProduct, LaunchMatrixProduct>(kProductTypes);
  kernels.Add<Convolution, LaunchConvolution>(kConvolutionTypes);
  kernels.Add<GroupedProduct, LaunchGroupedProduct>(kFloatTypes);
  kernels.Add<Determinant, LaunchDeterminant, DeterminantScratch>({DType::kFloat64});
  kernels.Add<Attention, LaunchAttention>(kAttentionTypes);
}

}  // namespace tensord::cuda
