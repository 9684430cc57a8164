#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddMovementCases(CaseTable& /*table*/) {}

void AddMovementReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
