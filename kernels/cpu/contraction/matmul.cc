// Matrix products, in blocks of the output.
#include <cmath>
#include <numeric>

#include "kernels/cpu/contraction/blocks.h"

namespace tensord::cpu {
namespace {

// Half floats are widened a square of this side at a time.
constexpr int64_t kHalfSide = 256;

struct Sizes {
  explicit Sizes(const Step& step)
      : m(step.inputs[0].shape[step.inputs[0].rank() - 2]),
        n(step.outputs[0].shape.back()),
        k(step.inputs[0].shape.back()),
        batch(step.outputs[0].size() / (m * n)) {}

  // What a block costs, in multiply-adds: reading an element of y counts as several.
  double Work(int64_t rows, int64_t columns) const {
    return static_cast<double>(rows + 4) * static_cast<double>(columns + 4) *
           static_cast<double>(k + 4);
  }
  double Work() const { return Work(m, n) * static_cast<double>(batch); }

  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
};

int LaneCount(const Sizes& sizes, int threads) {
  return sizes.Work() < 2 * kLeastPieceWork ? 1 : threads;
}

// One thread's scratch memory.
struct Workspace {
  Workspace(Carver& carver, DType dtype) : gemm(carver.Take<std::byte>(kGemmScratchBytes)) {
    if (!IsHalf(dtype)) return;
    for (float** square : {&x, &y, &out}) *square = carver.Take<float>(kHalfSide * kHalfSide);
  }

  static size_t Bytes(DType dtype) {
    Carver carver;
    const Workspace counted(carver, dtype);
    return carver.used();
  }

  std::byte* gemm;
  float* x = nullptr;
  float* y = nullptr;
  float* out = nullptr;
};

struct Cut {
  int64_t rows;
  int64_t columns;
};

// Each block packs its own part of y, so tall ones waste least; a thin one wants long rows of y.
// Blocks are halved until there are plenty, and the cut with which the threads end soonest wins.
Cut ChooseCut(const Sizes& s, DType dtype, int threads) {
  const bool thin = s.m <= kThinRows;
  int64_t down = DivideUp(s.m, IsHalf(dtype) ? kHalfSide - 4 : 516);
  int64_t across = DivideUp(s.n, IsHalf(dtype) ? kHalfSide : thin ? 4096 : 256);
  Cut best = {};
  for (double soonest = INFINITY;;) {
    const Cut cut = {.rows = std::min(s.m, RoundUp(DivideUp(s.m, down), 6)),
                     .columns = std::min(s.n, RoundUp(DivideUp(s.n, across), 32))};
    if (threads == 1) return cut;
    const int64_t blocks = s.batch * DivideUp(s.m, cut.rows) * DivideUp(s.n, cut.columns);
    // Threads differ in speed, so that one ends a part of a block after the others.
    const double turns = static_cast<double>(DivideUp(blocks, threads)) + 0.15;
    const double time = turns * s.Work(cut.rows, cut.columns + (thin ? 64 : 0));
    if (time < soonest) {
      soonest = time;
      best = cut;
    }
    if (blocks >= 4 * threads || s.Work(cut.rows, cut.columns) < 2 * kLeastPieceWork) return best;
    if (cut.columns >= 64 && (cut.columns > 128 || cut.columns >= cut.rows)) {
      across *= 2;
    } else if (cut.rows >= 24) {
      down *= 2;
    } else {
      return best;
    }
  }
}

// One block of a product. Operands have the step's dtype, and the addend's data may be null.
struct Job {
  int64_t m;
  int64_t n;
  int64_t k;
  StoredMatrix x;
  StoredMatrix y;
  StoredMatrix addend;
  std::byte* out;
  int64_t out_stride;
};

template <typename T>
Matrix<T> Typed(const StoredMatrix& x) {
  return {reinterpret_cast<const T*>(x.data), x.row_stride, x.column_stride};
}

template <typename T>
void Multiply(const Context& context, const Job& job, const MatrixProduct& op,
              const Workspace& space) {
  T* out = reinterpret_cast<T*>(job.out);
  const auto finish_part = [&](T* corner, int64_t rows, int64_t columns) {
    Matrix<T> addend = Typed<T>(job.addend);
    const int64_t at = corner - out;
    if (addend.data != nullptr) addend = addend.From(at / job.out_stride, at % job.out_stride);
    Finish(Block<T>{corner, job.out_stride, rows, columns}, op.alpha, addend, op.epilogue);
  };
  const typename BlockProduct<T>::Finish finish = finish_part;
  const bool is_plain =
      op.alpha == 1 && job.addend.data == nullptr && op.epilogue == Epilogue::kNone;
  GemmUntilStopped<T>(context,
                      {job.m, job.n, job.k, Typed<T>(job.x), Typed<T>(job.y), out, job.out_stride,
                       false, is_plain ? nullptr : &finish},
                      space.gemm);
}

void MultiplyHalves(const Context& context, const Job& job, const MatrixProduct& op,
                    const Workspace& space) {
  const int64_t depth = kHalfSide * kHalfSide / std::max({job.m, job.n, int64_t{16}});
  for (int64_t i = 0; i < job.k; i += depth) {
    if (context.stopped()) return;
    const int64_t k = std::min(depth, job.k - i);
    Gemm({job.m, job.n, k, AsFloats(job.x.From(0, i), job.m, k, space.x),
          AsFloats(job.y.From(i, 0), k, job.n, space.y), space.out, job.n, i > 0},
         space.gemm);
  }
  const Matrix<float> addend =
      job.addend.data != nullptr ? AsFloats(job.addend, job.m, job.n, space.x) : Matrix<float>{};
  Finish(Block<float>{space.out, job.n, job.m, job.n}, op.alpha, addend, op.epilogue);
  for (int64_t r = 0; r < job.m; ++r) {
    BestBlockLoops().narrow(job.x.dtype, space.out + r * job.n, job.n,
                            job.out + r * job.out_stride * sizeof(Float16));
  }
}

void RunJob(const Context& context, const Job& job, const MatrixProduct& op,
            const Workspace& space) {
  switch (job.x.dtype) {
    case DType::kFloat32: return Multiply<float>(context, job, op, space);
    case DType::kFloat64: return Multiply<double>(context, job, op, space);
    case DType::kInt32: return Multiply<uint32_t>(context, job, op, space);
    case DType::kInt64: return Multiply<uint64_t>(context, job, op, space);
    default: return MultiplyHalves(context, job, op, space);
  }
}

// Matrix number `index` of a view's batch.
StoredMatrix MatrixOf(const Context& context, const View& view, int64_t index) {
  const int rank = view.rank();
  int64_t offset = 0;
  for (int axis = rank - 3; axis > 0; --axis) {
    offset += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  if (rank > 2) offset += index * view.strides[0];
  return {view.dtype, context.data(view) + offset * ElementBytes(view.dtype),
          view.strides[rank - 2], view.strides[rank - 1]};
}

void RunMatrixProduct(const Context& context, const Step& step, const MatrixProduct& op) {
  const Sizes s(step);
  const DType dtype = step.outputs[0].dtype;
  const int lanes = LaneCount(s, context.threads());
  const Cut cut = ChooseCut(s, dtype, lanes);
  const size_t lane_bytes = Workspace::Bytes(dtype);
  const int64_t across = DivideUp(s.n, cut.columns);
  const int64_t per_matrix = DivideUp(s.m, cut.rows) * across;
  const int64_t blocks = s.batch * per_matrix;

  const auto run_blocks = [&](int64_t begin, int64_t end, int lane) {
    Carver carver(context.scratch + lane * lane_bytes);
    const Workspace space(carver, dtype);
    for (int64_t block = begin; block < end; ++block) {
      const int64_t matrix = block / per_matrix;
      const int64_t row = block % per_matrix / across * cut.rows;
      const int64_t column = block % across * cut.columns;
      const auto operand = [&](int i) { return MatrixOf(context, step.inputs[i], matrix); };
      const Job job = {
          .m = std::min(cut.rows, s.m - row),
          .n = std::min(cut.columns, s.n - column),
          .k = s.k,
          .x = operand(0).From(row, 0),
          .y = operand(1).From(0, column),
          .addend = step.inputs.size() > 2 ? operand(2).From(row, column) : StoredMatrix{},
          .out = context.data(step.outputs[0]) +
                 ((matrix * s.m + row) * s.n + column) * ElementBytes(dtype),
          .out_stride = s.n};
      RunJob(context, job, op, space);
    }
  };
  if (LaneCount(s, 2) == 1) return run_blocks(0, blocks, 0);
  const auto grain = static_cast<int64_t>(kLeastPieceWork / s.Work(cut.rows, cut.columns)) + 1;
  context.ForEachPieceInLane(DivideUp(blocks, grain), [&](int64_t piece, int lane) {
    run_blocks(piece * grain, std::min(blocks, (piece + 1) * grain), lane);
  });
}

size_t MatrixProductScratch(const Step& step, const MatrixProduct& /*op*/, int threads) {
  return LaneCount(Sizes(step), threads) * Workspace::Bytes(step.outputs[0].dtype);
}

// A GroupedProduct sorts its picks by group, and then multiplies this many at a time.
constexpr int64_t kGroupedRows = 96;

struct GroupedWorkspace {
  GroupedWorkspace(Carver& carver, const View& x, int64_t picks)
      : product(carver, x.dtype),
        rows(carver.Take<std::byte>(std::min(kGroupedRows, picks) * x.shape[1] *
                                    ElementBytes(x.dtype))),
        results(carver.Take<std::byte>(kGroupedRows * kHalfSide * ElementBytes(x.dtype))) {}

  static size_t Bytes(const View& x, int64_t picks) {
    Carver carver;
    const GroupedWorkspace counted(carver, x, picks);
    return carver.used();
  }

  Workspace product;
  std::byte* rows;
  std::byte* results;
};

struct PickOrder {
  PickOrder(Carver& carver, const Step& step)
      : picks(carver.Take<int64_t>(step.inputs[2].size())),
        starts(carver.Take<int64_t>(step.inputs[1].shape[0] + 1)) {}

  int64_t* picks;
  int64_t* starts;
};

void RunGroupedProduct(const Context& context, const Step& step, const GroupedProduct& /*op*/) {
  const View& x = step.inputs[0];
  const View& w = step.inputs[1];
  const auto* ids = reinterpret_cast<const int64_t*>(context.data(step.inputs[2]));
  const int64_t count = step.inputs[2].size();
  const int64_t k = x.shape[1];
  const int64_t n = w.shape[2];
  const int64_t bytes = ElementBytes(x.dtype);

  Carver shared(context.scratch);
  const PickOrder order(shared, step);
  std::fill_n(order.starts, w.shape[0] + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++order.starts[ids[i] + 1];
  std::partial_sum(order.starts, order.starts + w.shape[0], order.starts);
  for (int64_t i = 0; i < count; ++i) order.picks[order.starts[ids[i]]++] = i;

  const int64_t across = DivideUp(n, kHalfSide);
  context.ForEachPieceInLane(DivideUp(count, kGroupedRows) * across, [&](int64_t piece, int lane) {
    Carver carver(context.scratch + shared.used() + lane * GroupedWorkspace::Bytes(x, count));
    const GroupedWorkspace space(carver, x, count);
    const int64_t column = piece % across * kHalfSide;
    const int64_t columns = std::min(kHalfSide, n - column);
    const int64_t* pick = order.picks + piece / across * kGroupedRows;
    const int64_t* const end = pick + std::min(kGroupedRows, order.picks + count - pick);
    while (pick < end && !context.stopped()) {
      int64_t rows = 0;
      for (; pick + rows < end && ids[pick[rows]] == ids[*pick]; ++rows) {
        const int64_t row = pick[rows] / step.inputs[2].shape[1];
        std::copy_n(context.data(x) + row * k * bytes, k * bytes, space.rows + rows * k * bytes);
      }
      const StoredMatrix y = MatrixOf(context, w, ids[*pick]).From(0, column);
      RunJob(context,
             {rows, columns, k, {x.dtype, space.rows, k, 1}, y, {}, space.results, columns}, {},
             space.product);
      for (int64_t r = 0; r < rows; ++r, ++pick) {
        std::copy_n(space.results + r * columns * bytes, columns * bytes,
                    context.data(step.outputs[0]) + (*pick * n + column) * bytes);
      }
    }
  });
}

size_t GroupedProductScratch(const Step& step, const GroupedProduct& /*op*/, int threads) {
  Carver carver;
  const PickOrder counted(carver, step);
  return carver.used() + threads * GroupedWorkspace::Bytes(step.inputs[0], step.inputs[2].size());
}

}  // namespace

void AddMatrixProductKernels(KernelSet& kernels) {
  kernels.Add<MatrixProduct, RunMatrixProduct, MatrixProductScratch>(kProductTypes);
  kernels.Add<GroupedProduct, RunGroupedProduct, GroupedProductScratch>(kFloatTypes);
}

}  // namespace tensord::cpu
