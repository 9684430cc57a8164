#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddRowCases(CaseTable& /*table*/) {}

void AddRowReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
