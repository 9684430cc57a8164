#include "kernels/cuda/kernels/map.cuh"

namespace tensord::cuda {
namespace {

// What an instance knows at compile time. Small floats have few cycles to spare for each element.
enum class Form : uint8_t { kWide, kNarrow, kNarrowMultiplyAdd };

template <typename T, Form kForm>
struct AffineOp {
  using In = T;
  using Out = T;
  static constexpr int kMinBlocks = kForm == Form::kWide ? 1 : 0;

  static TENSORD_DEVICE T Apply(const MapParameters& p, T x) {
    Affine op = p.affine;
    op.wide = kForm == Form::kWide;
    if constexpr (kForm == Form::kNarrowMultiplyAdd) {
      op.bias_first = false;
      op.activation = Activation::kNone;
    }
    return AffineElement(op, x);
  }
};

}  // namespace

const void* AffineKernel(DType dtype, const Affine& affine) {
  return VisitDType(dtype, [&]<typename T>(T) -> const void* {
    if constexpr (kIsFloat<T> && sizeof(T) < 8) {
      if (!affine.wide) {
        return affine.bias_first || affine.activation != Activation::kNone
                   ? Entry<Map<AffineOp<T, Form::kNarrow>>>()
                   : Entry<Map<AffineOp<T, Form::kNarrowMultiplyAdd>>>();
      }
    }
    if constexpr (std::is_same_v<T, bool>) {
      return nullptr;
    } else {
      return Entry<Map<AffineOp<T, Form::kWide>>>();
    }
  });
}

}  // namespace tensord::cuda
