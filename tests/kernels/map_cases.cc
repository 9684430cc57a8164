#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddMapCases(CaseTable& /*table*/) {}

void AddMapReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
