// What the contraction kernels share: their entry points, and blocks of any of their dtypes.
#ifndef TENSORD_KERNELS_CPU_CONTRACTION_BLOCKS_H_
#define TENSORD_KERNELS_CPU_CONTRACTION_BLOCKS_H_

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/contraction/block_loops.h"
#include "kernels/cpu/contraction/gemm.h"
#include "kernels/cpu/kernels.h"

namespace tensord::cpu {

void AddMatrixProductKernels(KernelSet& kernels);
void AddConvolutionKernel(KernelSet& kernels);
void AddAttentionKernel(KernelSet& kernels);

// Multiply-adds: what is worth handing to another thread, and about a millisecond's.
inline constexpr int64_t kLeastPieceWork = int64_t{1} << 19;
inline constexpr int64_t kMostPieceWork = int64_t{1} << 25;

constexpr int64_t RoundUp(int64_t count, int64_t unit) { return DivideUp(count, unit) * unit; }

// The size of the fewest parts of at most `most` that are about equal; a multiple of `unit`, which
// divides `most`, unless one part holds all.
constexpr int64_t EvenPart(int64_t count, int64_t most, int64_t unit) {
  return count <= most ? count : RoundUp(DivideUp(count, DivideUp(count, most)), unit);
}

constexpr bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

// Hands out the parts of scratch memory, each on a cache line. Without memory, it only counts.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <typename T>
  T* Take(int64_t count) {
    T* part = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += RoundUp(count * static_cast<int64_t>(sizeof(T)), kLineBytes);
    return part;
  }
  size_t used() const { return used_; }

 private:
  std::byte* memory_;
  size_t used_ = 0;
};

// Strided floats of 32 or 16 bits.
struct StoredMatrix {
  DType dtype;
  const std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  StoredMatrix From(int64_t row, int64_t column) const {
    return {dtype, data + (row * row_stride + column * column_stride) * ElementBytes(dtype),
            row_stride, column_stride};
  }
};

// Its first `rows` and `columns` as float32: where they lie if they are that, or else in `buffer`.
Matrix<float> AsFloats(const StoredMatrix& x, int64_t rows, int64_t columns, float* buffer);

// Gemm, which leaves off once the job is stopped. m * n is a block's.
template <typename T>
void GemmUntilStopped(const Context& context, const BlockProduct<T>& p, std::byte* scratch) {
  const int64_t depth = RoundUp(kMostPieceWork / (p.m * p.n + 32) + 1, 256);
  for (int64_t i = 0; i < p.k && (i == 0 || !context.stopped()); i += depth) {
    Gemm(p.Part(i, depth, 0, p.n), scratch);
  }
}

// BlockLoops::finish, for each type that Gemm takes.
void Finish(const Block<float>& block, double alpha, const Matrix<float>& addend, Epilogue last);
void Finish(const Block<double>& block, double alpha, const Matrix<double>& addend, Epilogue last);
template <std::unsigned_integral T>
void Finish(const Block<T>& block, double /*alpha*/, const Matrix<T>& addend, Epilogue /*last*/) {
  for (int64_t r = 0; addend.data != nullptr && r < block.rows; ++r) {
    for (int64_t j = 0; j < block.columns; ++j) {
      block.data[r * block.stride + j] += *addend.From(r, j).data;
    }
  }
}

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_CONTRACTION_BLOCKS_H_
