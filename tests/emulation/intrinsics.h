// CUDA's built-in functions, for the host compiler. Each takes only the types that CUDA's does.
#ifndef TENSORD_TESTS_EMULATION_INTRINSICS_H_
#define TENSORD_TESTS_EMULATION_INTRINSICS_H_

#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA's overloads are global.

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/emulation/thread.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,google-runtime-int)
namespace tensord::cuda {

// Barriers.

inline void __syncthreads(emulation::Site site = emulation::Site::current()) {
  emulation::SyncBlock(false, site);
}

inline int __syncthreads_count(bool vote, emulation::Site site = emulation::Site::current()) {
  return emulation::SyncBlock(vote, site);
}

inline int __syncthreads_or(bool vote, emulation::Site site = emulation::Site::current()) {
  return emulation::SyncBlock(vote, site) != 0 ? 1 : 0;
}

inline int __syncthreads_and(bool vote, emulation::Site site = emulation::Site::current()) {
  return emulation::SyncBlock(!vote, site) == 0 ? 1 : 0;
}

// One thread runs at a time, and sees every write at once.
inline void __threadfence() {}
inline void __threadfence_block() {}

// Warps. `width` cuts a warp into groups, and a lane that has no source keeps its own value.

template <typename T>
  requires std::is_arithmetic_v<T>
T __shfl_sync(uint32_t mask, T value, uint32_t lane, uint32_t width = emulation::kWarpSize,
              emulation::Site site = emulation::Site::current()) {
  const uint32_t own = emulation::place.thread.x % emulation::kWarpSize;
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulation::Shuffle(mask, bits, own - own % width + lane % width, site);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(uint32_t mask, T value, uint32_t flip, uint32_t width = emulation::kWarpSize,
                  emulation::Site site = emulation::Site::current()) {
  const uint32_t own = emulation::place.thread.x % emulation::kWarpSize;
  const uint32_t source = (own ^ flip) % emulation::kWarpSize;
  return __shfl_sync(mask, value, source / width > own / width ? own : source, emulation::kWarpSize,
                     site);
}

template <typename T>
T __shfl_up_sync(uint32_t mask, T value, uint32_t by, uint32_t width = emulation::kWarpSize,
                 emulation::Site site = emulation::Site::current()) {
  const uint32_t own = emulation::place.thread.x % width;
  return __shfl_sync(mask, value, own < by ? own : own - by, width, site);
}

template <typename T>
T __shfl_down_sync(uint32_t mask, T value, uint32_t by, uint32_t width = emulation::kWarpSize,
                   emulation::Site site = emulation::Site::current()) {
  const uint32_t own = emulation::place.thread.x % width;
  return __shfl_sync(mask, value, own + by < width ? own + by : own, width, site);
}

inline uint32_t __ballot_sync(uint32_t mask, bool vote,
                              emulation::Site site = emulation::Site::current()) {
  return emulation::MatchInWarp(mask, vote ? 1 : 0, site) ^ (vote ? 0 : mask);
}

inline int __any_sync(uint32_t mask, bool vote, emulation::Site site = emulation::Site::current()) {
  return __ballot_sync(mask, vote, site) != 0 ? 1 : 0;
}

inline int __all_sync(uint32_t mask, bool vote, emulation::Site site = emulation::Site::current()) {
  return __ballot_sync(mask, vote, site) == mask ? 1 : 0;
}

template <std::integral T>
uint32_t __match_any_sync(uint32_t mask, T value,
                          emulation::Site site = emulation::Site::current()) {
  return emulation::MatchInWarp(mask, static_cast<uint64_t>(value), site);
}

inline void __syncwarp(uint32_t mask = ~0U, emulation::Site site = emulation::Site::current()) {
  __shfl_xor_sync(mask, 0, 0, emulation::kWarpSize, site);
}

// Integers.

inline int __popc(uint32_t x) { return std::popcount(x); }
inline int __popcll(uint64_t x) { return std::popcount(x); }
inline int __clz(uint32_t x) { return std::countl_zero(x); }
inline int __clzll(uint64_t x) { return std::countl_zero(x); }
inline int __ffs(uint32_t x) { return x == 0 ? 0 : std::countr_zero(x) + 1; }
inline int __ffsll(uint64_t x) { return x == 0 ? 0 : std::countr_zero(x) + 1; }

inline uint32_t __brev(uint32_t x) {
  uint32_t reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= ((x >> i) & 1U) << (31 - i);
  return reversed;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return static_cast<uint32_t>((uint64_t{a} * b) >> 32);
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>((__uint128_t{a} * b) >> 64);
}

template <std::integral T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <std::integral T>
T max(T a, T b) {
  return a < b ? b : a;
}

// Floats. The functions of <math.h> serve as they are, though a GPU's may differ in the last bits.

inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }
inline double rsqrt(double x) { return 1.0 / sqrt(x); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline float __uint_as_float(uint32_t x) { return std::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }

// Atomics, which return the old value. Those on floats are left out, since the order of their
// rounding would differ from run to run.

template <typename T>
concept AtomicWord =
    std::same_as<T, int> || std::same_as<T, unsigned> || std::same_as<T, unsigned long long>;

template <typename T>
  requires AtomicWord<T> || std::same_as<T, unsigned short>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <AtomicWord T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

template <AtomicWord T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <AtomicWord T>
T atomicAnd(T* address, std::type_identity_t<T> value) {
  return __atomic_fetch_and(address, value, __ATOMIC_RELAXED);
}

template <AtomicWord T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}

template <AtomicWord T>
T atomicXor(T* address, std::type_identity_t<T> value) {
  return __atomic_fetch_xor(address, value, __ATOMIC_RELAXED);
}

template <typename T>
  requires AtomicWord<T> || std::same_as<T, long long>
T atomicMin(T* address, std::type_identity_t<T> value) {
  T old = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (value < old && !__atomic_compare_exchange_n(address, &old, value, true, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
  return old;
}

template <typename T>
  requires AtomicWord<T> || std::same_as<T, long long>
T atomicMax(T* address, std::type_identity_t<T> value) {
  T old = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (value > old && !__atomic_compare_exchange_n(address, &old, value, true, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
  return old;
}

}  // namespace tensord::cuda
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,google-runtime-int)

#endif  // TENSORD_TESTS_EMULATION_INTRINSICS_H_
