#include "tests/kernels/case_builder.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {

void AddSpatialCases(CaseTable& /*table*/) {}

void AddSpatialReferences(ReferenceSet& /*references*/) {}

}  // namespace tensord::testing
