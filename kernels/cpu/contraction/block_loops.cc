#include "kernels/cpu/contraction/block_loops.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/map/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/contraction/block_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// After foreach_target.h, which includes this file again for each target.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = HWY_LANES(float);
static_assert(kLanes <= kMostLanes);

template <typename To, typename From>
void Convert(const From* from, int64_t count, To* to) {
  const hn::Rebind<Lane<To>, Floats> d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(LoadAs<To>(d, from + i), d, reinterpret_cast<Lane<To>*>(to + i));
  }
  for (; i < count; ++i) to[i] = ConvertElement<To>(from[i]);
}

void Widen(DType dtype, const std::byte* from, int64_t count, float* to) {
  if (dtype == DType::kFloat16) return Convert(reinterpret_cast<const Float16*>(from), count, to);
  Convert(reinterpret_cast<const BFloat16*>(from), count, to);
}

void Narrow(DType dtype, const float* from, int64_t count, std::byte* to) {
  if (dtype == DType::kFloat16) return Convert(from, count, reinterpret_cast<Float16*>(to));
  Convert(from, count, reinterpret_cast<BFloat16*>(to));
}

HWY_INLINE void TransposeSquare(const float* from, int64_t from_stride, float* to,
                                int64_t to_stride) {
  const hn::FixedTag<float, 4> d;
  const auto a = hn::LoadU(d, from);
  const auto b = hn::LoadU(d, from + from_stride);
  const auto c = hn::LoadU(d, from + 2 * from_stride);
  const auto e = hn::LoadU(d, from + 3 * from_stride);
  const auto ac_low = hn::InterleaveLower(d, a, c);
  const auto ac_high = hn::InterleaveUpper(d, a, c);
  const auto be_low = hn::InterleaveLower(d, b, e);
  const auto be_high = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, to);
  hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, to + 3 * to_stride);
}

// Four by four at least. The last square of each side overlaps the one before.
void Transpose(const float* from, int64_t stride, const Block<float> to) {
  constexpr int64_t kLine = 16;
  for (int64_t first = 0; first < to.rows; first += kLine) {
    const int64_t end = std::min(first + kLine, to.rows);
    for (int64_t j = 0; j < to.columns; j += 4) {
      const int64_t column = std::min(j, to.columns - 4);
      for (int64_t i = first; i < end; i += 4) {
        const int64_t row = std::min(i, to.rows - 4);
        TransposeSquare(from + column * stride + row, stride, to.data + row * to.stride + column,
                        to.stride);
      }
    }
  }
}

template <class D>
HWY_INLINE void CopyRows(D d, const Matrix<float> from, const Block<float> to) {
  const int64_t last = to.columns - LaneCount(d);
  for (int64_t r = 0; r < to.rows; ++r) {
    const float* source = from.data + r * from.row_stride;
    float* row = to.data + r * to.stride;
    for (int64_t j = 0; j < last; j += LaneCount(d)) {
      hn::StoreU(hn::LoadU(d, source + j), d, row + j);
    }
    hn::StoreU(hn::LoadU(d, source + last), d, row + last);
  }
}

// More than a vector's columns. The element after the last one is not read.
void CopyEveryOther(const Matrix<float> from, const Block<float> to) {
  const Floats d;
  const int64_t last = to.columns - kLanes;
  for (int64_t r = 0; r < to.rows; ++r) {
    const float* source = from.data + r * from.row_stride;
    float* row = to.data + r * to.stride;
    for (int64_t j = 0; j < last; j += kLanes) {
      const float* at = source + 2 * j;
      hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, at + kLanes), hn::LoadU(d, at)), d, row + j);
    }
    const float* at = source + 2 * last - 1;
    hn::StoreU(hn::ConcatOdd(d, hn::LoadU(d, at + kLanes), hn::LoadU(d, at)), d, row + last);
  }
}

void Copy(const Matrix<float>& from, const Block<float>& to) {
  if (from.column_stride == 1 && to.columns >= kLanes) return CopyRows(Floats(), from, to);
  if (from.column_stride == 1 && to.columns >= 4) {
    return CopyRows(hn::FixedTag<float, 4>(), from, to);
  }
  if (from.column_stride == 2 && to.columns > kLanes) return CopyEveryOther(from, to);
  if (from.row_stride == 1 && to.rows >= 4 && to.columns >= 4) {
    return Transpose(from.data, from.column_stride, to);
  }
  for (int64_t r = 0; r < to.rows; ++r) {
    for (int64_t j = 0; j < to.columns; ++j) to.data[r * to.stride + j] = *from.From(r, j).data;
  }
}

// By Map's loop, which takes whole blocks of elements. The ends of several rows make up some more.
void Activate(MapOp op, const Block<float>& block) {
  const map::LoopFunction loop = map::BestFloat32Loops()[static_cast<size_t>(op)].run;
  const auto apply = [&](float* data, int64_t blocks) {
    const map::Operand operand = {reinterpret_cast<std::byte*>(data), map::kBlock * sizeof(float)};
    loop(reinterpret_cast<std::byte*>(data), &operand, blocks, /*stream=*/false);
  };
  const int64_t blocks = block.columns / map::kBlock;
  for (int64_t r = 0; blocks > 0 && r < block.rows; ++r)
    apply(block.data + r * block.stride, blocks);
  const int64_t rest = block.columns % map::kBlock;
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; rest > 0 && first < block.rows; first += kRows) {
    float gathered[kRows * map::kBlock];
    const Block<float> ends = {block.data + first * block.stride + block.columns - rest,
                               block.stride, std::min(kRows, block.rows - first), rest};
    const int64_t filled = (ends.rows * rest + map::kBlock - 1) / map::kBlock;
    std::fill_n(gathered + (filled - 1) * map::kBlock, map::kBlock, 0.0F);
    Copy({ends.data, ends.stride, 1}, {gathered, rest, ends.rows, rest});
    apply(gathered, filled);
    Copy({gathered, rest, 1}, ends);
  }
}

// row = max(floor, alpha * row + addend), through which NaN passes.
HWY_INLINE void Adjust(float* row, int64_t count, float alpha, const float* addend, int64_t step,
                       float floor) {
  const Floats d;
  const Vector repeated = hn::Set(d, *addend);
  int64_t j = 0;
  for (; step <= 1 && j + kLanes <= count; j += kLanes) {
    const Vector added = step == 0 ? repeated : hn::LoadU(d, addend + j);
    const Vector sum = hn::Add(hn::Mul(hn::LoadU(d, row + j), hn::Set(d, alpha)), added);
    hn::StoreU(vmath::AtLeast(hn::Set(d, floor), sum), d, row + j);
  }
  for (; j < count; ++j) {
    const float sum = row[j] * alpha + addend[j * step];
    row[j] = sum < floor ? floor : sum;
  }
}

void Finish(const Block<float>& block, float alpha, const Matrix<float>& addend,
            Epilogue epilogue) {
  static constexpr float kNothing = -0.0F;
  const Matrix<float> added = addend.data != nullptr ? addend : Matrix<float>{&kNothing, 0, 0};
  const bool is_relu = epilogue == Epilogue::kRelu;
  const bool adjusts = is_relu || alpha != 1 || addend.data != nullptr;
  for (int64_t r = 0; adjusts && r < block.rows; ++r) {
    Adjust(block.data + r * block.stride, block.columns, alpha, added.From(r, 0).data,
           added.column_stride, is_relu ? 0 : -INFINITY);
  }
  switch (epilogue) {
    case Epilogue::kGelu: return Activate(MapOp::kGelu, block);
    case Epilogue::kGeluTanh: return Activate(MapOp::kGeluTanh, block);
    case Epilogue::kSigmoid: return Activate(MapOp::kSigmoid, block);
    case Epilogue::kTanh: return Activate(MapOp::kTanh, block);
    default: return;
  }
}

// Four rows at a time share each weight. The last vector and the last rows overlap those before.
void Filter(const float* image, int64_t stride, const float* weights, const int64_t* offsets,
            int64_t taps, float bias, const Block<float>& block) {
  constexpr int kRows = 4;
  const Floats d;
  const Block<float> out = block;
  for (int64_t first = 0; first < out.rows; first += kRows) {
    int64_t rows[kRows];
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) rows[r] = std::min(first + r, out.rows - 1);
    for (int64_t j = 0; j < out.columns; j += kLanes) {
      const int64_t column = std::max<int64_t>(0, std::min(j, out.columns - kLanes));
      Vector sums[kRows];
      const float* from[kRows];
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) {
        sums[r] = hn::Set(d, bias);
        from[r] = image + rows[r] * stride + column;
      }
      for (int64_t t = 0; t < taps; ++t) {
        const Vector weight = hn::Set(d, weights[t]);
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r) {
          sums[r] = hn::MulAdd(weight, hn::LoadU(d, from[r] + offsets[t]), sums[r]);
        }
      }
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) {
        float* to = out.data + rows[r] * out.stride + column;
        if (out.columns >= kLanes) {
          hn::StoreU(sums[r], d, to);
        } else {
          hn::StoreN(sums[r], d, to, out.columns);
        }
      }
    }
  }
}

const BlockLoops* Table() {
  static constexpr BlockLoops kLoops = {Widen, Narrow, Copy, Finish, Filter};
  return &kLoops;
}

}  // namespace
}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(Table);
const BlockLoops& BestBlockLoops() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace tensord::cpu
#endif
