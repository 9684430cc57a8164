// What libFuzzer and the replay both drive. docs/reliability.md describes the method.
#ifndef TENSORD_TESTS_FUZZ_TARGET_H_
#define TENSORD_TESTS_FUZZ_TARGET_H_

#include <cstdint>
#include <functional>
#include <iterator>
#include <random>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensord::fuzz {

// All the chance of one mutation.
class Dice {
 public:
  using ByteMutator = size_t (*)(uint8_t* data, size_t size, size_t most);

  // libFuzzer lends its own mutator of bytes, which has learnt from the comparisons that it saw.
  explicit Dice(uint32_t seed, ByteMutator lent = nullptr) : engine_(seed), lent_(lent) {}

  size_t Below(size_t count) { return engine_() % count; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  template <typename Range>
  decltype(auto) Pick(Range& choices) {
    return *std::next(std::begin(choices), Below(std::size(choices)));
  }

  // Near `old`, small, or at the edge of some type.
  int64_t Integer(int64_t old);
  double Real(double old);
  void MutateBytes(std::string& bytes);

 private:
  std::minstd_rand engine_;
  ByteMutator lent_;
};

struct Target {
  // Aborts on a finding. Returns whether the input was accepted, rather than refused.
  bool (*run)(std::string_view input);
  // `other` is a second input to borrow from, and may be empty.
  void (*mutate)(std::string& input, std::string_view other, Dice& dice);
};

Target RunTarget();
Target ChunksTarget();
Target KserveTarget();
Target OnnxTarget();
Target NpyTarget();
Target SafetensorsTarget();
Target CsvTarget();

[[noreturn]] void Finding(std::string_view what);

// A refusal must blame the input, in text that can be shown.
void CheckRefusal(const absl::Status& status);

// Watches one input. It counts the process's CPU time, so a busy machine is never taken for a hang.
class Watch {
 public:
  Watch();
  Watch(const Watch&) = delete;
  ~Watch();

  // `cancel` is called on another thread once the input has had its time, as by a client that gives
  // up. Work that goes on for long after that is a finding. Null takes it back.
  static void OnOverdue(std::function<void()> cancel);
};

double CpuSeconds();

}  // namespace tensord::fuzz

#endif  // TENSORD_TESTS_FUZZ_TARGET_H_
