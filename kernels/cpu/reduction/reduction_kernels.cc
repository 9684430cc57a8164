// Shares the lines of reductions, scans, softmax and normalisations out among the threads.
#include <algorithm>
#include <array>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/reduction/sort.h"
#include "kernels/cpu/reduction/tiling.h"

namespace tensord::cpu {
namespace {

Tiling FoldTiling(Dims shape) { return {shape, kWidestColumns, 128, 16384}; }

// Columns too narrow to fill vectors are read as fewer, longer rows, which are folded in turn.
template <typename T>
void FoldSlice(const LineLoops<T>& loops, ReduceAxis op, const T* x, Columns columns, T* y) {
  constexpr int64_t kRows = 16;
  constexpr int64_t kNarrow = 32;
  const auto [length, width, stride] = columns;
  if (width >= kNarrow || width != stride || length < 2 * kRows) {
    return loops.fold_columns(op, x, columns, false, y);
  }
  std::array<T, kRows * kNarrow> wide;
  const int64_t whole = length / kRows;
  loops.fold_columns(op, x, {whole, kRows * width, kRows * width}, false, wide.data());
  loops.fold_columns(op, x + whole * kRows * width, {1, length % kRows * width, 0}, true,
                     wide.data());
  loops.fold_columns({.op = op.op}, wide.data(), {kRows, width, width}, false, y);
}

// Each round leaves one partial result for each chunk, until a line is a single chunk.
template <typename T>
void Reduce(const Context& context, const Step& step, ReduceAxis op) {
  const LineLoops<T>& loops = BestLineLoops<T>();
  const auto length = static_cast<T>(step.inputs[0].shape[1]);
  const T* x = Elements<T>(context, step.inputs[0]);
  T* scratch = reinterpret_cast<T*>(context.scratch);
  for (Tiling tiling = FoldTiling(step.inputs[0].shape); !context.stopped();
       tiling = FoldTiling({tiling.outer, tiling.chunks, tiling.inner})) {
    const bool last = tiling.chunks == 1;
    T* y = last ? Elements<T>(context, step.outputs[0]) : scratch;
    tiling.ForEachBlock(context, sizeof(T), [&](const LineBlock& block) {
      const T* from = x + tiling.Start(block);
      T* to = y + block.partial;
      if (tiling.inner == 1) {
        loops.fold_rows(op, from, block.count, block.columns.length, to);
      } else {
        for (int64_t i = 0; i < block.count; ++i) {
          FoldSlice(loops, op, from + i * tiling.length * tiling.inner, block.columns,
                    to + i * tiling.inner);
        }
      }
      if (last && op.op == FoldOp::kMean) {
        loops.divide(to, block.count * block.columns.width, length);
      }
    });
    if (last) return;
    x = scratch;
    scratch += tiling.partials();
    op.summand = Summand::kPlain;
  }
}

void RunReduce(const Context& context, const Step& step, const ReduceAxis& op) {
  VisitLineType(step.inputs[0].dtype, [&]<typename T>(T) { Reduce<T>(context, step, op); });
}

size_t ReduceScratch(const Step& step, const ReduceAxis& /*op*/, int /*threads*/) {
  size_t elements = 0;
  for (Tiling tiling = FoldTiling(step.inputs[0].shape); tiling.chunks > 1;
       tiling = FoldTiling({tiling.outer, tiling.chunks, tiling.inner})) {
    elements += tiling.partials();
  }
  return elements * SizeOf(step.inputs[0].dtype);
}

Tiling ArgTiling(Dims shape) { return {shape, 1024, 256, 32768}; }

template <typename T>
void ArgReduce(const Context& context, const Step& step, ArgReduceAxis op) {
  const LineLoops<T>& loops = BestLineLoops<T>();
  const Tiling tiling = ArgTiling(step.inputs[0].shape);
  const int64_t inner = tiling.inner;
  const T* x = Elements<T>(context, step.inputs[0]);
  auto* y = Elements<int64_t>(context, step.outputs[0]);
  // For each chunk, the position within it and the element there.
  auto* places = tiling.chunks == 1 ? y : reinterpret_cast<int64_t*>(context.scratch);
  T* bests = tiling.chunks == 1 ? nullptr : reinterpret_cast<T*>(places + tiling.partials());
  tiling.ForEachBlock(context, sizeof(T), [&](const LineBlock& block) {
    const T* from = x + tiling.Start(block);
    int64_t* to = places + block.partial;
    if (inner == 1) loops.arg_rows(op, from, block.count, block.columns.length, to);
    for (int64_t i = 0; inner > 1 && i < block.count; ++i) {
      loops.arg_columns(op, from + i * tiling.length * inner, block.columns, to + i * inner);
    }
    for (int64_t i = 0; bests != nullptr && i < block.columns.width; ++i) {
      bests[block.partial + i] = from[to[i] * inner + i];
    }
  });
  if (tiling.chunks == 1 || context.stopped()) return;
  const int64_t grain = context.ItemsPerPiece(tiling.chunks * 16);
  context.ForEachRange(tiling.outer * inner, grain, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t first = line / inner * tiling.chunks * inner + line % inner;
      int64_t best = 0;
      for (int64_t i = 1; i < tiling.chunks; ++i) {
        if (Replaces(op, bests[first + i * inner], bests[first + best * inner])) best = i;
      }
      y[line] = best * tiling.chunk + places[first + best * inner];
    }
  });
}

void RunArgReduce(const Context& context, const Step& step, const ArgReduceAxis& op) {
  VisitLineType(step.inputs[0].dtype, [&]<typename T>(T) { ArgReduce<T>(context, step, op); });
}

size_t ArgReduceScratch(const Step& step, const ArgReduceAxis& /*op*/, int /*threads*/) {
  const Tiling tiling = ArgTiling(step.inputs[0].shape);
  if (tiling.chunks == 1) return 0;
  return tiling.partials() * (sizeof(int64_t) + SizeOf(step.inputs[0].dtype));
}

constexpr int64_t kScanWidth = 512;
constexpr int64_t kScanElements = 32768;

// Over the elements that count: an exclusive scan is an inclusive one of all but the last, moved
// on by one. Cutting lines costs a second reading, so it is done only when they are few.
Tiling ScanTiling(const Step& step, const ScanAxis& op) {
  constexpr int64_t kEnoughBlocks = 8;
  const Shape& shape = step.inputs[0].shape;
  const std::array<int64_t, 3> counted = {
      shape[0], std::max<int64_t>(1, shape[1] - (op.exclusive ? 1 : 0)), shape[2]};
  const Tiling cut(counted, kScanWidth, 64, kScanElements);
  const bool whole = cut.outer * cut.tiles >= kEnoughBlocks || cut.chunks <= 4;
  return whole ? Tiling(counted, kScanWidth, counted[1], 0) : cut;
}

template <typename R>
[[gnu::always_inline]] inline R Join(JoinOp op, R x, R y) {
  if constexpr (kIsFloat<R>) {
    if (op == JoinOp::kLogSumExp) return LogAddExp(x, y);
  }
  return JoinPlain(op, x, y);
}

// Advances `carry`, and writes the running results unless y is null. The stride may be negative.
template <typename T>
void ScanColumns(const LineLoops<T>& loops, JoinOp op, const T* x, const Columns& columns,
                 Running<T>* carry, T* y) {
  const auto [length, width, stride] = columns;
  if constexpr (kIsFloat<T>) {
    if (op == JoinOp::kSum && stride == 1) return loops.sum_along_row(x, length, carry, y);
    if (op == JoinOp::kSum && width > 1) return loops.sum_along_columns(x, columns, carry, y);
  }
  // A few rows of one column at a time, so that its running result stays in a register.
  const int64_t rows = width == 1 ? length : 8;
  for (int64_t first = 0; first < length; first += rows) {
    const int64_t end = std::min(length, first + rows);
    for (int64_t i = 0; i < width; ++i) {
      Running<T> running = carry[i];
      for (int64_t row = first; row < end; ++row) {
        running = Join<Running<T>>(op, running, x[row * stride + i]);
        if (y != nullptr) y[row * stride + i] = static_cast<T>(running);
      }
      carry[i] = running;
    }
  }
}

// Turns the total of each chunk into that of the chunks before it.
template <typename R>
void CarryOver(const Context& context, const Tiling& tiling, JoinOp op, R* totals) {
  const int64_t inner = tiling.inner;
  const int64_t grain = context.ItemsPerPiece(tiling.chunks * 16);
  context.ForEachRange(tiling.outer * inner, grain, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      R* chunks = totals + line / inner * tiling.chunks * inner + line % inner;
      R running = JoinIdentity<R>(op);
      for (int64_t i = 0; i < tiling.chunks; ++i) {
        running = Join(op, running, std::exchange(chunks[i * inner], running));
      }
    }
  });
}

template <typename T>
void Scan(const Context& context, const Step& step, const ScanAxis& op) {
  using R = Running<T>;
  const LineLoops<T>& loops = BestLineLoops<T>();
  const Tiling tiling = ScanTiling(step, op);
  const int64_t length = step.inputs[0].shape[1];
  const int64_t inner = tiling.inner;
  const int64_t stride = op.reverse ? -inner : inner;
  const T* x = Elements<T>(context, step.inputs[0]);
  T* y = Elements<T>(context, step.outputs[0]);
  R* carries = tiling.chunks > 1 ? reinterpret_cast<R*>(context.scratch) : nullptr;
  // A logarithm and a power cost as much as reading dozens of elements.
  const int64_t cost = op.op == JoinOp::kLogSumExp ? 32 : 1;
  const int64_t rows_between_checks = std::max<int64_t>(8, kScanElements / tiling.width / cost);

  const auto pass = [&](bool write) {
    tiling.ForEachBlock(context, 2 * cost * sizeof(T), [&](const LineBlock& block) {
      const int64_t width = block.columns.width;
      const int64_t rows = op.exclusive && length == 1 ? 0 : block.columns.length;
      const int64_t first = op.reverse ? length - 1 - block.first : block.first;
      std::array<R, kScanWidth> own;
      R* carry = carries != nullptr ? carries + block.partial : own.data();
      for (int64_t outer = block.outer; outer < block.outer + block.count; ++outer) {
        const int64_t start = (outer * length + first) * inner + block.column;
        if (carries == nullptr || !write) std::fill_n(carry, width, JoinIdentity<R>(op.op));
        if (write && op.exclusive && block.first == 0) {
          std::fill_n(y + start, width, JoinIdentity<T>(op.op));
        }
        for (int64_t row = 0; row < rows && (row == 0 || !context.stopped());
             row += rows_between_checks) {
          const int64_t at = start + row * stride;
          ScanColumns(loops, op.op, x + at,
                      {std::min(rows_between_checks, rows - row), width, stride}, carry,
                      write ? y + at + (op.exclusive ? stride : 0) : nullptr);
        }
      }
    });
  };
  if (carries != nullptr) {
    pass(false);
    if (context.stopped()) return;
    CarryOver(context, tiling, op.op, carries);
    if (context.stopped()) return;
  }
  pass(true);
}

void RunScan(const Context& context, const Step& step, const ScanAxis& op) {
  VisitLineType(step.inputs[0].dtype, [&]<typename T>(T) { Scan<T>(context, step, op); });
}

size_t ScanScratch(const Step& step, const ScanAxis& op, int /*threads*/) {
  const Tiling tiling = ScanTiling(step, op);
  return tiling.chunks > 1 ? tiling.partials() * sizeof(double) : 0;
}

template <typename T>
void Softmax(const Context& context, const Step& step, SoftmaxAxis op) {
  const LineLoops<T>& loops = BestLineLoops<T>();
  const Shape& shape = step.inputs[0].shape;
  // A block is read three times, and so should fit the second cache.
  const int64_t widest = std::clamp<int64_t>(32768 / shape[1] / 16 * 16, 64, 1024);
  const Tiling tiling(shape, widest, shape[1], 0);
  const T* x = Elements<T>(context, step.inputs[0]);
  T* y = Elements<T>(context, step.outputs[0]);
  tiling.ForEachBlock(context, sizeof(T), [&](const LineBlock& block) {
    int64_t at = tiling.Start(block);
    if (tiling.inner == 1) return loops.softmax_rows(op, x + at, block.count, shape[1], y + at);
    for (int64_t i = 0; i < block.count; ++i, at += shape[1] * shape[2]) {
      loops.softmax_columns(op, x + at, block.columns, y + at);
    }
  });
}

void RunSoftmax(const Context& context, const Step& step, const SoftmaxAxis& op) {
  if (step.inputs[0].dtype == DType::kFloat32) return Softmax<float>(context, step, op);
  Softmax<double>(context, step, op);
}

template <typename T>
void Normalize(const Context& context, const Step& step, const NormalizeRows& op) {
  const auto optional = [&](const Views& views, size_t i) {
    return i < views.size() ? Elements<T>(context, views[i]) : nullptr;
  };
  const View& x = step.inputs[0];
  NormalizeOperands<T> operands = {.op = op,
                                   .x = Elements<T>(context, x),
                                   .scale = optional(step.inputs, NormalizeRows::kScale),
                                   .bias = optional(step.inputs, NormalizeRows::kBias),
                                   .y = Elements<T>(context, step.outputs[0]),
                                   .mean = optional(step.outputs, 1),
                                   .inverse_deviation = optional(step.outputs, 2),
                                   .length = x.shape[1]};
  operands.stream = operands.x != operands.y && context.ShouldStream(x.bytes());
  if (operands.scale != nullptr) {
    operands.groups = step.inputs[NormalizeRows::kScale].shape[0];
    operands.channels = step.inputs[NormalizeRows::kScale].shape[1];
  }
  const LineLoops<T>& loops = BestLineLoops<T>();
  context.ForEachRange(x.shape[0], context.ItemsPerPiece(x.shape[1] * sizeof(T)),
                       [&](int64_t begin, int64_t end) { loops.normalize(operands, begin, end); });
}

void RunNormalize(const Context& context, const Step& step, const NormalizeRows& op) {
  if (step.inputs[0].dtype == DType::kFloat32) return Normalize<float>(context, step, op);
  Normalize<double>(context, step, op);
}

}  // namespace

void AddReductionKernels(KernelSet& kernels) {
  kernels.Add<ReduceAxis, RunReduce, ReduceScratch>(kLineTypes);
  kernels.Add<ArgReduceAxis, RunArgReduce, ArgReduceScratch>(kLineTypes);
  kernels.Add<ScanAxis, RunScan, ScanScratch>(kLineTypes);
  kernels.Add<SoftmaxAxis, RunSoftmax>(kRealLineTypes);
  kernels.Add<NormalizeRows, RunNormalize>(kRealLineTypes);
  kernels.Add<SortRows, RunSort, SortScratch>(kSortTypes);
}

}  // namespace tensord::cpu
