// Pooling, resampling, boxes and Fourier transforms.
#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/spatial/planes.h"
#include "kernels/graph/primitives/fourier.h"
#include "kernels/graph/primitives/regions.h"

namespace tensord::cpu {
namespace {

itemwise::Operands OperandsOf(const Context& context, const Step& step) {
  itemwise::Operands at;
  for (size_t i = 0; i < step.inputs.size(); ++i) at.inputs[i] = context.data(step.inputs[i]);
  for (size_t i = 0; i < step.outputs.size(); ++i) at.outputs[i] = context.data(step.outputs[i]);
  return at;
}

// By value, so that the compiler knows that no store changes them.
template <typename T, typename P>
void ComputeItems(const P op, const itemwise::Operands at, int64_t begin, int64_t end) {
  for (int64_t item = begin; item < end; ++item) op.template Compute<T>(at, item);
}

template <typename P>
void RunItems(const Context& context, const Step& step, const P& op) {
  const itemwise::Operands at = OperandsOf(context, step);
  const auto compute = itemwise::VisitType<P>(step.outputs[0].dtype,
                                              []<typename T>(T) { return &ComputeItems<T, P>; });
  context.ForEachRange(op.items(), context.ItemsPerPiece(op.cost()),
                       [&](int64_t begin, int64_t end) { compute(op, at, begin, end); });
}

// Cuts `rows` by `columns` outputs into blocks of `width` columns, whose rows cost `row_bytes`
// each.
void ForEachBlock(const Context& context, int64_t rows, int64_t columns, int64_t width,
                  int64_t row_bytes, absl::FunctionRef<void(const PlaneBlock&)> fill) {
  constexpr int64_t kRowMultiple = 4;
  // A block has a tile and tables to set up, so it is as large as a few plain pieces.
  const int64_t height = context.ItemsPerPiece(row_bytes) * kRowMultiple;
  const int64_t across = DivideUp(columns, width);
  context.ForEachPiece(DivideUp(rows, height) * across, [&](int64_t piece) {
    const int64_t row = piece / across * height;
    const int64_t column = piece % across * width;
    fill({.rows = {row, std::min(rows, row + height)},
          .columns = {column, std::min(columns, column + width)}});
  });
}

void RunPool(const Context& context, const Step& step, const PoolWindows& op) {
  const bool plain = step.outputs[0].dtype != DType::kFloat32 || step.outputs.size() > 1;
  const int64_t width = plain ? 0 : std::min(PoolBlockColumns(op), op.columns.count);
  if (width == 0) return RunItems(context, step, op);
  const itemwise::Operands at = OperandsOf(context, step);
  const int64_t row_bytes = 2 * width * (op.rows.kernel * op.columns.stride + op.columns.kernel);
  ForEachBlock(context, op.planes * op.rows.count, op.columns.count, width, row_bytes + kLineBytes,
               [&](const PlaneBlock& block) { PoolBlock(op, at, block); });
}

void RunResample(const Context& context, const Step& step, const Resample& op) {
  // A block is whole rows if both axes have taps, and so would take too long if these are vast.
  constexpr int64_t kLongestRow = int64_t{1} << 20;
  const bool both = op.rows.taps != 0 && op.columns.taps != 0;
  if (step.outputs[0].dtype != DType::kFloat32 || (both && op.columns.count > kLongestRow)) {
    return RunItems(context, step, op);
  }
  const itemwise::Operands at = OperandsOf(context, step);
  const int64_t width =
      both ? op.columns.count : std::min(op.columns.count, context.ItemsPerPiece(op.cost()));
  const int64_t row_bytes = width * op.cost() + (both ? 2 * op.rows.taps * op.columns.size : 0);
  ForEachBlock(context, op.planes * op.rows.count, op.columns.count, width, row_bytes + kLineBytes,
               [&](const PlaneBlock& block) { ResampleBlock(op, at, block); });
}

// For each lane: the ranks of one class's boxes, and the boxes that it has picked.
size_t SuppressionLaneBytes(const Step& step) {
  return DivideUp(step.inputs[1].shape[2] * sizeof(uint64_t) +
                      step.outputs[0].shape[2] * sizeof(SuppressBoxes::Box),
                  kLineBytes) *
         kLineBytes;
}

size_t SuppressionScratch(const Step& step, const SuppressBoxes& /*op*/, int threads) {
  return SuppressionLaneBytes(step) * threads;
}

void RunSuppression(const Context& context, const Step& step, const SuppressBoxes& op) {
  const itemwise::Operands at = OperandsOf(context, step);
  const int64_t classes = step.inputs[1].shape[1];
  const int64_t count = step.inputs[1].shape[2];
  const int64_t limit = step.outputs[0].shape[2];
  context.ForEachPieceInLane(step.inputs[1].shape[0] * classes, [&](int64_t list, int lane) {
    auto* const heap =
        reinterpret_cast<uint64_t*>(context.scratch + lane * SuppressionLaneBytes(step));
    auto* const kept = reinterpret_cast<SuppressBoxes::Box*>(heap + count);
    const float* boxes = at.In<float>(0) + list / classes * count * 4;
    const float* scores = at.In<float>(1) + list * count;
    int64_t* picks = at.Out<int64_t>(0) + list * limit;
    uint64_t* end = heap;
    for (int64_t i = 0; i < count; ++i) {
      if (const uint64_t rank = op.Rank(scores[i], i); rank != 0) *end++ = rank;
    }
    // Not a sort, since the limit is usually reached long before the last box.
    std::make_heap(heap, end);
    int64_t picked = 0;
    for (; end != heap && picked < limit && !context.stopped(); --end) {
      std::pop_heap(heap, end);
      const int64_t index = SuppressBoxes::IndexOf(end[-1]);
      const SuppressBoxes::Box box = op.Read(boxes + 4 * index);
      const auto covers = [&](const SuppressBoxes::Box& other) { return op.Overlap(box, other); };
      if (std::any_of(kept, kept + picked, covers)) continue;
      kept[picked] = box;
      picks[picked++] = index;
    }
    std::fill(picks + picked, picks + limit, -1);
  });
}

template <typename... P>
void AddItemwise(KernelSet& kernels) {
  (kernels.Add<P, RunItems<P>>(P::kTypes), ...);
}

}  // namespace

void AddSpatialKernels(KernelSet& kernels) {
  kernels.Add<PoolWindows, RunPool>(PoolWindows::kTypes);
  kernels.Add<Resample, RunResample>(Resample::kTypes);
  kernels.Add<SuppressBoxes, RunSuppression, SuppressionScratch>({DType::kFloat32});
  AddItemwise<AddOverlaps, ResizeTaps, SamplePoints, AlignRegions, PoolRegions, UnitRoots,
              FourierPass>(kernels);
}

}  // namespace tensord::cpu
