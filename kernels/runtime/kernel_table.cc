#include "kernels/runtime/kernel_table.h"

#include "kernels/tensor/error.h"

namespace tensord {

absl::Status KernelTable::Check(const Binding& binding) const {
  for (const Step& step : binding.steps) {
    const size_t number = NumberOf(step);
    if (number == kinds_.size()) {
      return MakeError(absl::StatusCode::kUnimplemented, "NO_KERNEL", step.primitive.name(),
                       absl::StrCat(step.origin, ": there is no ", device_, " kernel for ",
                                    step.primitive.name()));
    }
    const DTypeSet have = kinds_[number].second;
    const DType dtype = (step.inputs.empty() ? step.outputs : step.inputs)[0].dtype;
    if (have.contains(dtype)) continue;
    return MakeError(absl::StatusCode::kUnimplemented, "NO_KERNEL", DTypeName(dtype),
                     absl::StrCat(step.origin, ": there is no ", device_, " kernel for ", dtype,
                                  "; there are kernels for ", have.ToString()));
  }
  return absl::OkStatus();
}

}  // namespace tensord
