// The primitives as plain scalar loops.
#ifndef TENSORD_TESTS_KERNELS_REFERENCE_H_
#define TENSORD_TESTS_KERNELS_REFERENCE_H_

#include <optional>
#include <vector>

#include "tests/kernels/cases.h"

namespace tensord::testing {

// One element of any dtype, by ConvertElement.
double LoadReal(DType dtype, const std::byte* at);
void StoreReal(DType dtype, double value, std::byte* at);

struct Reference {
  std::optional<Fault> fault;
  // For each step that ran: how far each output element may be off. Empty if it must be exact.
  std::vector<std::vector<double>> tolerances;
};

// Stops at the first fault.
Reference RunReference(const Binding& binding, SlotBytes& slots);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_KERNELS_REFERENCE_H_
