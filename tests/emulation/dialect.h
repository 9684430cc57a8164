// CUDA's built-ins and the names of kernels/cuda/kernels/dialect.cuh, for the host compiler. They
// may be used only within RunKernel.
#ifndef TENSORD_TESTS_EMULATION_DIALECT_H_
#define TENSORD_TESTS_EMULATION_DIALECT_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/tensor/element.h"
#include "tests/emulation/intrinsics.h"
#include "tests/emulation/thread.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,google-runtime-int)
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx (::tensord::emulation::place.thread)
#define blockIdx (::tensord::emulation::place.block)
#define blockDim (::tensord::emulation::place.block_size)
#define gridDim (::tensord::emulation::place.grid_size)
#define TENSORD_UNROLL
#define TENSORD_NO_UNROLL
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,google-runtime-int)

// A GPU's conversions to and from float16 give one NaN, whichever they were given.
namespace tensord {

template <typename To, typename From>
To ConvertAsOnGpu(From x) {
  if constexpr (std::is_same_v<From, Float16> && !std::is_same_v<To, From>) {
    if ((x.bits & 0x7fffU) > 0x7c00U) return ConvertAsOnGpu<To>(BitCast<float>(0x7fffffffU));
  }
  const To y = ConvertElement<To>(x);
  if constexpr (std::is_same_v<To, Float16> && !std::is_same_v<To, From>) {
    if ((y.bits & 0x7fffU) > 0x7c00U) return {0x7fff};
  }
  return y;
}

}  // namespace tensord

// That holds too in the functions that kernels share with the CPU, if their headers come after this
// one. The tag keeps the linker from taking the two versions of such a function for one.
#define ConvertElement ConvertAsOnGpu  // NOLINT(readability-identifier-naming)
#undef TENSORD_HOST_DEVICE
#define TENSORD_HOST_DEVICE __attribute__((abi_tag("gpu"))) inline

namespace tensord::cuda {

template <typename T>
void RequireAligned(const T* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0) emulation::FailMisaligned(sizeof(T));
}

template <typename T>
T Load(const T* from) {
  RequireAligned(from);
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
T LoadReadOnly(const T* from) {
  return Load(from);
}

template <typename T>
void Store(T* to, T value) {
  RequireAligned(to);
  std::memcpy(to, &value, sizeof(T));
}

template <typename T>
void StoreStreaming(T* to, T value) {
  Store(to, value);
}

template <typename T>
const T* Computed(const T* address) {
  return address;
}

inline int Computed(int number) { return number; }

inline void AwaitEarlierKernels() { ++emulation::place.awaits; }

template <typename T>
T& Shared() {
  static char key;
  return *static_cast<T*>(emulation::SharedMemory(&key, sizeof(T)));
}

template <typename Parameters>
void CallKernel(void (*kernel)(Parameters), const void* parameters) {
  if (emulation::place.parameter_bytes != sizeof(Parameters)) {
    emulation::FailParameterSize(sizeof(Parameters));
  }
  kernel(*static_cast<const Parameters*>(parameters));
}

template <auto kKernel>
const void* Entry() {
  void (*entry)(const void*) = [](const void* parameters) { CallKernel(kKernel, parameters); };
  return reinterpret_cast<const void*>(entry);
}

}  // namespace tensord::cuda

#endif  // TENSORD_TESTS_EMULATION_DIALECT_H_
