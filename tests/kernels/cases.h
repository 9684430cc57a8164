// The one table of kernel cases that every back end is run through: the CPU on each vector target,
// the CUDA sources under emulation, and a real GPU. Expected values come from plain scalar loops.
#ifndef TENSORD_TESTS_KERNELS_CASES_H_
#define TENSORD_TESTS_KERNELS_CASES_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/rows.h"

namespace tensord::testing {

// The contents of each slot of a binding.
using SlotBytes = std::vector<std::vector<std::byte>>;

struct KernelCase {
  // "gather_rows/float16/width=3,ids=int32"; it begins with the primitive.
  std::string name;
  // Moves megabytes, to reach the threaded and looping paths. A slow back end may take a few.
  bool large = false;

  struct Data {
    // Views begin at odd offsets into their slots, with guard bytes before and after.
    std::shared_ptr<const Binding> binding;
    // Every slot, inputs first; those that are written hold the guard pattern throughout.
    SlotBytes slots;
  };
  // Seeded: gives the same data at every call.
  std::function<Data()> make;
};

const std::vector<KernelCase>& KernelCases();
// The same, and those of the primitives that only the CPU has.
const std::vector<KernelCase>& HostCases();

// Runs the binding's steps over `slots`, leaving every slot's final contents there. Returns OK, or
// DescribeFault's status.
using RunSteps = std::function<absl::Status(const Binding& binding, SlotBytes& slots)>;

// Runs one case and compares outputs, guard bytes, inputs and the fault with the scalar loops'.
// Returns OK or the first difference.
absl::Status CheckCase(const KernelCase& kernel_case, const RunSteps& run);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_KERNELS_CASES_H_
