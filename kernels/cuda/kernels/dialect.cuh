// What kernels use beyond CUDA's built-ins. The tests give these names, and the built-ins, another
// meaning, so that a host compiler can build the same sources.
#ifndef TENSORD_KERNELS_CUDA_KERNELS_DIALECT_H_
#define TENSORD_KERNELS_CUDA_KERNELS_DIALECT_H_

#include <cstdint>
#include <type_traits>

#include "kernels/tensor/element.h"

#define TENSORD_DEVICE __device__ __forceinline__

#ifndef __CUDACC__
#include "tests/emulation/dialect.h"
#else

#define TENSORD_UNROLL _Pragma("unroll")
#define TENSORD_NO_UNROLL _Pragma("unroll 1")

namespace tensord::cuda {

// The built-in type that moves a T in one instruction.
template <typename T>
using Native = std::conditional_t<
    sizeof(T) == 16, uint4,
    std::conditional_t<
        sizeof(T) == 8, uint2,
        std::conditional_t<sizeof(T) == 4, uint32_t,
                           std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t> > > >;

// Each of these is one access to global memory, which must be aligned to sizeof(T).

template <typename T>
TENSORD_DEVICE T Load(const T* from) {
  return BitCast<T>(*reinterpret_cast<const Native<T>*>(from));
}

// For memory that nothing writes while the kernel runs.
template <typename T>
TENSORD_DEVICE T LoadReadOnly(const T* from) {
  return BitCast<T>(__ldg(reinterpret_cast<const Native<T>*>(from)));
}

template <typename T>
TENSORD_DEVICE void Store(T* to, T value) {
  *reinterpret_cast<Native<T>*>(to) = BitCast<Native<T> >(value);
}

// Leaves the cache first, so that an output does not push a table out.
template <typename T>
TENSORD_DEVICE void StoreStreaming(T* to, T value) {
  __stcs(reinterpret_cast<Native<T>*>(to), BitCast<Native<T> >(value));
}

// Keeps the compiler from working an address out again for each access that it guards.
template <typename T>
TENSORD_DEVICE const T* Computed(const T* address) {
  asm volatile("" : "+l"(address));
  return address;
}

// Keeps it from holding the multiples of a number in registers between their uses.
TENSORD_DEVICE int Computed(int number) {
  asm volatile("" : "+r"(number));
  return number;
}

// From sm_90 on, a kernel may be launched to start before the one ahead of it in the stream ends.
// This waits for that one's writes, and lets the next one start likewise. Otherwise it does
// nothing.
TENSORD_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The block's one T in shared memory, uninitialised at first.
template <typename T>
TENSORD_DEVICE T& Shared() {
  __shared__ T storage;
  return storage;
}

// A kernel as KernelLaunch::function holds it.
template <auto kKernel>
const void* Entry() {
  return reinterpret_cast<const void*>(kKernel);
}

}  // namespace tensord::cuda

#endif  // __CUDACC__

namespace tensord::cuda {

// ConvertElement for a value that is only on its way. A GPU turns every NaN that it converts to or
// from float16 into the same one; this keeps the sign and the leading bits, as a CPU does.
template <typename To, typename From>
TENSORD_DEVICE To CastElement(From x) {
  if constexpr (std::is_same_v<To, From> || !kIsFloat<To> || !kIsFloat<From>) {
    return ConvertElement<To>(x);
  } else if constexpr (std::is_same_v<From, Float16>) {
    const auto wide = ConvertElement<float>(x);
    const uint32_t nan = (x.bits & 0x8000U) << 16 | 0x7fc00000U | uint32_t{x.bits} << 13;
    return ConvertElement<To>((x.bits & 0x7fffU) > 0x7c00U ? BitCast<float>(nan) : wide);
  } else if constexpr (std::is_same_v<To, Float16>) {
    const auto bits = BitCast<uint32_t>(ConvertElement<float>(x));
    const auto nan =
        static_cast<uint16_t>((bits >> 16 & 0x8000U) | 0x7e00U | (bits >> 13 & 0x3ffU));
    return {(bits & 0x7fffffffU) > 0x7f800000U ? nan : ConvertElement<Float16>(x).bits};
  } else {
    return ConvertElement<To>(x);
  }
}

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_KERNELS_DIALECT_H_
