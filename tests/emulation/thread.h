// What an emulated thread can ask of the grid that runs it. Free of Abseil, like the kernels.
#ifndef TENSORD_TESTS_EMULATION_THREAD_H_
#define TENSORD_TESTS_EMULATION_THREAD_H_

#include <cstddef>
#include <cstdint>
#include <source_location>

namespace tensord::emulation {

inline constexpr uint32_t kWarpSize = 32;

struct Dim3 {
  uint32_t x = 0;
  uint32_t y = 0;
  uint32_t z = 0;
};

struct Place {
  Dim3 thread;
  Dim3 block;
  Dim3 block_size;
  Dim3 grid_size;
  size_t parameter_bytes = 0;
  uint64_t awaits = 0;  // The calls of AwaitEarlierKernels in this launch so far.
};

// Of the thread that is running.
inline constinit thread_local Place place;

// Threads meet only if they wait at the same place in the source.
using Site = std::source_location;

// Waits for the whole block, and returns how many threads voted true.
int SyncBlock(bool vote, Site site);

// Waits for the lanes in `mask`, and returns what `source_lane` offered.
uint64_t Shuffle(uint32_t mask, uint64_t offer, uint32_t source_lane, Site site);

// Waits for the lanes in `mask`, and returns those that offered the same as this one.
uint32_t MatchInWarp(uint32_t mask, uint64_t offer, Site site);

// The block's allocation for `key`, which holds noise at first.
void* SharedMemory(const void* key, size_t bytes);

// These end the launch, and never resume the caller.
void FailMisaligned(size_t access_bytes);
void FailParameterSize(size_t expected_bytes);

}  // namespace tensord::emulation

#endif  // TENSORD_TESTS_EMULATION_THREAD_H_
