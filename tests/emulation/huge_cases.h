// Cases past 2^31 elements and 4 GiB, which are too large for the shared table's copies.
#ifndef TENSORD_TESTS_EMULATION_HUGE_CASES_H_
#define TENSORD_TESTS_EMULATION_HUGE_CASES_H_

#include <vector>

#include "tests/emulation/test_gpu.h"

namespace tensord::testing {

struct HugeCase {
  const char* name;
  // Compares stretches of the output with a formula. RESOURCE_EXHAUSTED if the GPU lacks the 9 GiB.
  // Under emulation the sizes shrink to kilobytes, which checks only the case itself.
  absl::Status (*check)(TestGpu& gpu);
};

std::vector<HugeCase> HugeCases();

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_EMULATION_HUGE_CASES_H_
