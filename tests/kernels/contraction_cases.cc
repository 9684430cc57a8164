#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddContractionCases(CaseTable& /*table*/) {}

void AddContractionReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
