#include "kernels/cpu/first_kernels.h"

namespace tensord::cpu {
namespace {

template <typename P>
void Add(KernelSet& kernels, DTypeSet dtypes) {
  kernels.Add<P, static_cast<Kernel<P, std::optional<Fault>>>(Run)>(dtypes);
}

}  // namespace

void AddCopyKernels(KernelSet& kernels) {
  Add<Convert>(kernels, kAnyType);
  Add<Affine>(kernels, kNumericTypes);
}

}  // namespace tensord::cpu
