// One target, TENSORD_FUZZ_TARGET, under libFuzzer. $FUZZ_CPU_SECONDS ends it after so much CPU
// time.
#include <sanitizer/allocator_interface.h>
#include <sanitizer/lsan_interface.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "tests/fuzz/target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace tensord::fuzz {
namespace {

// Inputs have at most 80 KiB, and the server may take 8 MiB. What passes this escaped its count.
constexpr size_t kMostGrowth = size_t{48} << 20;

std::atomic<size_t> heap_limit = SIZE_MAX;
size_t accepted = 0;

void OnMalloc(const volatile void* /*block*/, size_t bytes) {
  // Adding up the heap is slow, so it is done once for each MiB that is asked for.
  thread_local size_t unchecked = 0;
  unchecked += bytes;
  if (unchecked < size_t{1} << 20) return;
  unchecked = 0;
  if (__sanitizer_get_current_allocated_bytes() <= heap_limit) return;
  heap_limit = SIZE_MAX;
  Finding("one input has taken more than 48 MiB of the heap");
}

void Run(std::string_view input) {
  static const char* const budget = std::getenv("FUZZ_CPU_SECONDS");
  static const int hooked = __sanitizer_install_malloc_and_free_hooks(OnMalloc, [](auto) {});
  if (hooked == 0) Finding("the heap cannot be watched");
  heap_limit = __sanitizer_get_current_allocated_bytes() + kMostGrowth;
  {
    const Watch watch;
    accepted += TENSORD_FUZZ_TARGET().run(input);
  }
  heap_limit = SIZE_MAX;
  static bool stopping = false;
  if (stopping || budget == nullptr || CpuSeconds() < std::atof(budget)) return;
  stopping = true;
  if (__lsan_do_recoverable_leak_check() != 0) Finding("some earlier input has leaked memory");
  (void)std::fprintf(stderr, "stat::accepted: %zu\nstat::cpu_seconds: %.0f\n", accepted,
                     CpuSeconds());
  (void)std::raise(SIGUSR1);  // Has libFuzzer print its figures, and exit with 0.
}

size_t Mutate(std::string input, std::string_view other, uint32_t seed, uint8_t* into,
              size_t most) {
  Dice dice(seed, LLVMFuzzerMutate);
  TENSORD_FUZZ_TARGET().mutate(input, other, dice);
  return input.copy(reinterpret_cast<char*>(into), most);
}

std::string_view View(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace
}  // namespace tensord::fuzz

using tensord::fuzz::View;

#pragma GCC visibility push(default)

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensord::fuzz::Run(View(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return tensord::fuzz::Mutate(std::string(View(data, size)), {}, seed, data, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* into, size_t most,
                                            unsigned seed) {
  return tensord::fuzz::Mutate(std::string(View(data, size)), View(other, other_size), seed, into,
                               most);
}

#pragma GCC visibility pop
