#include "kernels/cuda/kernels/map.cuh"

namespace tensord::cuda {
namespace {

template <typename From, typename To>
struct ConvertOp {
  using In = From;
  using Out = To;
  static constexpr int kMinBlocks = 0;

  static TENSORD_DEVICE To Apply(const MapParameters&, From x) { return CastElement<To>(x); }
};

// Pairs of types that do the same to the bits share an instance.
template <typename From, typename To>
const void* Instance() {
  if constexpr (std::is_same_v<From, bool>) {
    return Instance<uint8_t, To>();
  } else if constexpr (kIsFloat<From> || kIsFloat<To>) {
    return Entry<Map<ConvertOp<From, To>>>();
  } else if constexpr (std::is_signed_v<To>) {
    return Instance<From, std::make_unsigned_t<To>>();
  } else if constexpr (std::is_signed_v<From> && sizeof(To) <= sizeof(From)) {
    return Instance<std::make_unsigned_t<From>, To>();
  } else {
    return Entry<Map<ConvertOp<From, To>>>();
  }
}

}  // namespace

const void* ConvertKernel(DType from, DType to) {
  return VisitDType(from, [&]<typename From>(From) {
    return VisitDType(to, []<typename To>(To) { return Instance<From, To>(); });
  });
}

}  // namespace tensord::cuda
