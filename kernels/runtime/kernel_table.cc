#include "kernels/runtime/kernel_table.h"

#include "kernels/tensor/error.h"

namespace tensord {

void KernelTable::AddKind(const PrimitiveKind* kind, DTypeSet dtypes) {
  numbers_.emplace(kind, dtypes_.size());
  dtypes_.push_back(dtypes);
}

size_t KernelTable::NumberOf(const Step& step) const {
  const auto it = numbers_.find(step.primitive.kind());
  return it != numbers_.end() ? it->second : dtypes_.size();
}

absl::Status KernelTable::Check(const Binding& binding) const {
  for (const Step& step : binding.steps) {
    const size_t number = NumberOf(step);
    if (number == dtypes_.size()) {
      return MakeError(absl::StatusCode::kUnimplemented, "NO_KERNEL", step.primitive.name(),
                       absl::StrCat(step.origin, ": there is no ", device_, " kernel for ",
                                    step.primitive.name()));
    }
    const DTypeSet have = dtypes_[number];
    const DType dtype = (step.inputs.empty() ? step.outputs : step.inputs)[0].dtype;
    if (have.contains(dtype)) continue;
    return MakeError(absl::StatusCode::kUnimplemented, "NO_KERNEL", DTypeName(dtype),
                     absl::StrCat(step.origin, ": there is no ", device_, " kernel for ", dtype,
                                  "; there are kernels for ", have.ToString()));
  }
  return absl::OkStatus();
}

}  // namespace tensord
