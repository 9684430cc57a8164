#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddReductionCases(CaseTable& /*table*/) {}

void AddReductionReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
