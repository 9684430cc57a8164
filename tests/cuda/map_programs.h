// The few Map programs whose generated kernels are tested, since each takes time to compile.
#ifndef TENSORD_TESTS_CUDA_MAP_PROGRAMS_H_
#define TENSORD_TESTS_CUDA_MAP_PROGRAMS_H_

#include <string>
#include <vector>

#include "tests/kernels/cases.h"

namespace tensord::testing {

// Between them, every op on each kind of dtype, and conversions to and from every dtype. One
// program holds several, and an input chooses among them for each element.
const std::vector<KernelCase>& SamplerCases();

// Every way to read an input, and the first case of the table for each other layout.
const std::vector<KernelCase>& LayoutCases();

// The sources that a device asks for when it runs the case.
std::vector<std::string> SourcesOf(const KernelCase& kernel_case);

// The source's kernel as the host compiler built it, or null. Defined by generate_map_kernels.
const void* EmulatedMapKernel(const std::string& source);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_MAP_PROGRAMS_H_
