#include "kernels/cuda/kernels/attention_parameters.h"
#include "kernels/cuda/kernels/contraction_parameters.h"
#include "kernels/cuda/kernels/kernel_set.h"

namespace tensord::cuda {
namespace {

// The tiled kernels count keys, depths and places in a mask's row in 32 bits.
constexpr int64_t kLongestAxis = int64_t{1} << 30;

// How many elements each access to a row of this input can take.
int64_t LanesOf(const Launcher& launcher, int input) {
  const View& x = launcher.step.inputs[input];
  uint64_t elements = x.shape[3];
  for (int axis = 0; axis < 3; ++axis) elements |= x.shape[axis] > 1 ? x.strides[axis] : 0;
  const auto size = static_cast<int64_t>(SizeOf(x.dtype));
  return WordBytes(Address(launcher.context.inputs[input]) | elements * size) / size;
}

int64_t RowsOfGroup(const Step& step) {
  return step.inputs[0].shape[1] / step.inputs[1].shape[1] * step.inputs[0].shape[2];
}

int64_t RowsInAll(const Step& step) { return step.inputs[0].size() / step.inputs[0].shape[3]; }

int64_t WidestRow(const Step& step) {
  return std::max(step.inputs[0].shape[3], step.inputs[2].shape[3]);
}

// Into how many pieces the kernel for single rows cuts the keys; 0 if tiles suit the step better.
// Each row reads the keys anew, so it is for few rows, or for so little work that only latency
// counts.
int64_t CountPieces(const Step& step) {
  constexpr int64_t kFewRows = 4, kFewScores = 16384;
  constexpr int64_t kEnoughBlocks = 256, kMostPieces = 32, kLeastPieceKeys = 256;
  const int64_t keys = step.inputs[1].shape[2];
  const int64_t rows = RowsInAll(step);
  const bool little = rows <= kEnoughBlocks && keys <= kFewScores / rows;
  if (WidestRow(step) * SizeOf(step.inputs[0].dtype) > 32 * kWidestWord ||
      (RowsOfGroup(step) > kFewRows && !little && rows > kEnoughBlocks / 4)) {
    return 0;
  }
  return std::clamp<int64_t>(std::min(kEnoughBlocks / rows, keys / kLeastPieceKeys), 1,
                             kMostPieces);
}

size_t AttentionScratch(const Attention& /*op*/, const Step& step) {
  const int64_t pieces = CountPieces(step);
  if (pieces <= 1) return 0;
  return RowsInAll(step) * pieces * (kPartialHead + step.inputs[2].shape[3]) * sizeof(float);
}

AttentionParameters Describe(const Attention& op, const Launcher& launcher) {
  const Views& in = launcher.step.inputs;
  const auto operand = [&](int i) {
    const Shape& s = in[i].strides;
    return AttentionParameters::Operand{launcher.context.inputs[i],
                                        {s[0], s[1], s[2], s[3]},
                                        s[3] == 1 && LanesOf(launcher, i) >= 4};
  };
  const Shape out = DenseStrides(launcher.step.outputs[0].shape);
  const int64_t kv_heads = in[1].shape[1];
  AttentionParameters p = {
      .op = op,
      .q = operand(0),
      .k = operand(1),
      .v = operand(2),
      .lengths = op.has_lengths ? reinterpret_cast<const int64_t*>(launcher.context.inputs.back())
                                : nullptr,
      .out = launcher.context.outputs[0],
      .out_strides = {out[0], out[op.heads_inside ? 2 : 1], out[op.heads_inside ? 1 : 2]},
      .queries = in[0].shape[2],
      .keys = in[1].shape[2],
      .depth = in[0].shape[3],
      .width = in[2].shape[3],
      .groups = in[0].shape[0] * kv_heads,
      .heads = MakeDivisor(in[0].shape[1] / kv_heads),
      .kv_heads = MakeDivisor(kv_heads),
      .across = MakeDivisor(CeilDiv(in[2].shape[3], kAttentionWidth)),
      .dtype = in[0].dtype,
      .guard = launcher.guard()};
  if (op.has_mask) {
    p.bias_dtype = in[Attention::kMask].dtype;
    (p.bias_dtype == DType::kBool ? p.kept : p.bias) = operand(Attention::kMask);
  }
  if (op.has_filter) p.kept = operand(Attention::kFilter);
  return p;
}

void LaunchByRow(const AttentionParameters& all, int64_t pieces, const Launcher& launcher) {
  const Step& step = launcher.step;
  const RowAttentionParameters p = {
      .all = all,
      .rows = MakeDivisor(RowsOfGroup(step)),
      .pieces = MakeDivisor(pieces),
      .piece_keys = CeilDiv(all.keys, pieces),
      .team = static_cast<int>(std::bit_ceil(WidestRow(step) * SizeOf(all.dtype) / kWidestWord)),
      .partials = reinterpret_cast<float*>(launcher.context.scratch)};
  launcher.Launch("attention_by_row", RowAttentionKernel(all.dtype), {RowsInAll(step) * pieces}, p);
  if (pieces > 1) launcher.Launch("join_attention", JoinAttentionKernel(), {RowsInAll(step)}, p);
}

void LaunchAttention(const Attention& op, const Launcher& launcher) {
  const Step& step = launcher.step;
  const AttentionParameters p = Describe(op, launcher);
  const auto size = static_cast<int64_t>(SizeOf(p.dtype));
  const int64_t lanes = std::min({LanesOf(launcher, 0), LanesOf(launcher, 1), LanesOf(launcher, 2),
                                  WordBytes(Address(p.out)) / size});
  const bool in_words = lanes * size == kWidestWord;
  if (const int64_t pieces = CountPieces(step); pieces != 0 && in_words) {
    return LaunchByRow(p, pieces, launcher);
  }

  const auto launch = [&](const char* name, const void* kernel, int rows, int block) {
    const int64_t tiles = p.groups * CeilDiv(RowsOfGroup(step), rows) * p.across.value;
    launcher.Launch(name, kernel, {.x = tiles, .block = block}, p);
  };
  const int64_t key_stride = std::max({p.bias.strides[3], p.kept.strides[3], int64_t{1}});
  const bool backward = std::min(p.bias.strides[3], p.kept.strides[3]) < 0;
  if (lanes < 4 || op.softcap > 0 || backward || p.depth > kLongestAxis ||
      p.keys > kLongestAxis / key_stride) {
    launch("attention", PlainAttentionKernel(), kProductTile, kBlock);
  } else if (const int64_t widest = WidestRow(step);
             p.dtype != DType::kFloat32 && in_words && widest <= kAttentionWidth) {
    launch("half_attention", HalfAttentionKernel(p.dtype, widest), kTiledAttentionRows,
           kTiledAttentionBlock);
  } else {
    launch("float_attention", FloatAttentionKernel(p.width), kTiledAttentionRows,
           kTiledAttentionBlock);
  }
}

}  // namespace

void AddAttentionKernels(KernelSet& kernels) {
  kernels.Add<Attention, LaunchAttention, AttentionScratch>(kAttentionTypes);
}

}  // namespace tensord::cuda
