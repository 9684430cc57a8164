// CUDA's built-ins and the names of kernels/cuda/kernels/dialect.cuh, for the host compiler. They
// may be used only within RunKernel.
#ifndef TENSORD_TESTS_EMULATION_DIALECT_H_
#define TENSORD_TESTS_EMULATION_DIALECT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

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

namespace tensord::cuda {

inline void __syncthreads(emulation::Site site = emulation::Site::current()) {
  emulation::SyncBlock(false, site);
}

inline int __syncthreads_or(bool vote, emulation::Site site = emulation::Site::current()) {
  return emulation::SyncBlock(vote, site) ? 1 : 0;
}

template <typename T>
T __shfl_sync(uint32_t mask, T value, uint32_t lane, uint32_t width = emulation::kWarpSize,
              emulation::Site site = emulation::Site::current()) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  const uint32_t own = threadIdx.x % emulation::kWarpSize;
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulation::Shuffle(mask, bits, own - own % width + lane % width, site);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(uint32_t mask, T value, uint32_t flip,
                  emulation::Site site = emulation::Site::current()) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip, emulation::kWarpSize, site);
}

inline void __syncwarp(uint32_t mask = ~0U, emulation::Site site = emulation::Site::current()) {
  __shfl_xor_sync(mask, 0, 0, site);
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return static_cast<uint32_t>((uint64_t{a} * b) >> 32);
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>((__uint128_t{a} * b) >> 64);
}

inline uint64_t atomicMin(unsigned long long* address, uint64_t value) {
  const std::atomic_ref<uint64_t> word(*reinterpret_cast<uint64_t*>(address));
  uint64_t old = word.load();
  while (value < old && !word.compare_exchange_weak(old, value)) {
  }
  return old;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,google-runtime-int)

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
