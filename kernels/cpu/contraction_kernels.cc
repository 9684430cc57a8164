#include <cmath>

#include "kernels/cpu/channels_last/kernels.h"
#include "kernels/cpu/contraction/blocks.h"
#include "kernels/cpu/contraction/gpu_steps.h"
#include "kernels/cpu/contraction/packed_product.h"
#include "kernels/cpu/kernels.h"
#include "kernels/graph/primitives/contraction_math.h"

namespace tensord::cpu {
namespace {

// Destroys the matrix.
double Eliminate(const Context& context, double* matrix, int64_t n) {
  PivotProduct product;
  for (int64_t i = 0; i < n && !context.stopped(); ++i) {
    double* top = matrix + i * n;
    double* pivot = top;
    for (double* row = top + n; row < matrix + n * n; row += n) {
      if (IsBetterPivot(row[i], pivot[i])) pivot = row;
    }
    if (pivot != top) std::swap_ranges(top + i, top + n, pivot + i);
    product.Multiply(pivot != top ? -top[i] : top[i]);
    for (double* row = top + n; row < matrix + n * n; row += n) {
      const double factor = top[i] == 0 ? 0 : row[i] / top[i];
      for (int64_t j = i + 1; j < n; ++j) row[j] -= factor * top[j];
    }
  }
  return product.Value();
}

void RunDeterminant(const Context& context, const Step& step, const Determinant& /*op*/) {
  const int64_t n = step.inputs[0].shape[1];
  const auto* x = reinterpret_cast<const double*>(context.data(step.inputs[0]));
  auto* out = reinterpret_cast<double*>(context.data(step.outputs[0]));
  auto* copies = reinterpret_cast<double*>(context.scratch);
  context.ForEachRange(step.outputs[0].size(), context.ItemsPerPiece(n * n * sizeof(double)),
                       [&](int64_t begin, int64_t end) {
                         std::copy(x + begin * n * n, x + end * n * n, copies + begin * n * n);
                         for (int64_t i = begin; i < end; ++i) {
                           out[i] = Eliminate(context, copies + i * n * n, n);
                         }
                       });
}

size_t DeterminantScratch(const Step& step, const Determinant& /*op*/, int /*threads*/) {
  return step.inputs[0].bytes();
}

}  // namespace

Matrix<float> AsFloats(const StoredMatrix& x, int64_t rows, int64_t columns, float* buffer) {
  if (x.dtype == DType::kFloat32) {
    return {reinterpret_cast<const float*>(x.data), x.row_stride, x.column_stride};
  }
  if (x.row_stride == 1 && x.column_stride != 1) {
    return AsFloats({x.dtype, x.data, x.column_stride, 1}, columns, rows, buffer).Transposed();
  }
  const auto widen = BestBlockLoops().widen;
  for (int64_t r = 0; r < (x.row_stride == 0 ? 1 : rows); ++r) {
    const int64_t run = x.column_stride == 1 ? columns : 1;
    for (int64_t j = 0; j < columns; j += run) {
      widen(x.dtype, x.From(r, j).data, run, buffer + r * columns + j);
    }
  }
  return {buffer, x.row_stride == 0 ? 0 : columns, 1};
}

void Finish(const Block<float>& block, double alpha, const Matrix<float>& addend, Epilogue last) {
  if (alpha == 1 && addend.data == nullptr && last == Epilogue::kNone) return;
  BestBlockLoops().finish(block, static_cast<float>(alpha), addend, last);
}

void Finish(const Block<double>& block, double alpha, const Matrix<double>& addend, Epilogue last) {
  if (alpha == 1 && addend.data == nullptr && last == Epilogue::kNone) return;
  for (int64_t r = 0; r < block.rows; ++r) {
    double* row = block.data + r * block.stride;
    for (int64_t j = 0; j < block.columns; ++j) {
      const double scaled = alpha * row[j];
      row[j] =
          ApplyEpilogue(last, addend.data != nullptr ? scaled + *addend.From(r, j).data : scaled);
    }
  }
}

void AddContractionKernels(KernelSet& kernels) {
  AddMatrixProductKernels(kernels);
  AddPackedProductKernels(kernels);
  AddRecurrenceKernel(kernels);
  AddConvolutionKernel(kernels);
  AddChannelsLastKernels(kernels);
  AddAttentionKernel(kernels);
  AddNhwcConvolutionKernel(kernels);
  AddNormalizeSumKernel(kernels);
  kernels.Add<Determinant, RunDeterminant, DeterminantScratch>({DType::kFloat64});
}

}  // namespace tensord::cpu
