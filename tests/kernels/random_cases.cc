#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddRandomCases(CaseTable& /*table*/) {}

void AddRandomReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
