#include "kernels/graph/binding.h"

#include "kernels/tensor/error.h"

namespace tensord {
namespace {

std::string Show(const OperandLabel& label, int64_t value) {
  return label.is_unsigned ? absl::StrCat(static_cast<uint64_t>(value)) : absl::StrCat(value);
}

std::string WhyIdIsBad(const Step& step) {
  const int64_t rows = step.inputs[GatherRows::kTable].shape[0];
  const std::string& table = step.labels[GatherRows::kTable].name;
  if (rows == 0) return absl::StrCat(table, " has no rows");
  return absl::StrCat(table, " has ", rows, rows == 1 ? " row" : " rows", " (valid: 0 to ",
                      rows - 1, ")");
}

// Offsets point into the input just before them.
std::string WhyOffsetIsBad(const Step& step, const Fault& fault) {
  const OperandLabel& label = step.labels[fault.input];
  if (fault.position == 0 && fault.value != 0) return "the first entry must be 0";
  const bool huge = label.is_unsigned && fault.value < 0;
  if (fault.value < fault.previous && !huge) {
    return absl::StrCat(label.name, "[", fault.position - 1, "] is ", fault.previous,
                        ", and entries must never fall");
  }
  const int64_t total = step.inputs[fault.input - 1].size();
  return absl::StrCat(
      step.labels[fault.input - 1].name, " has ", total, total == 1 ? " element" : " elements",
      huge || fault.value > total ? absl::StrCat(" (valid: ", fault.previous, " to ", total, ")")
                                  : ", and the last entry must equal that");
}

}  // namespace

absl::Status DescribeFault(const Binding& binding, const Fault& fault) {
  const Step& step = binding.steps[fault.step];
  const OperandLabel& label = step.labels[fault.input];
  const bool is_id =
      !std::holds_alternative<PadSegments>(step.primitive) && fault.input == GatherRows::kIds;
  return MakeError(
      absl::StatusCode::kInvalidArgument, is_id ? "INDEX_OUT_OF_RANGE" : "BAD_OFFSETS", label.name,
      absl::StrCat(step.origin, ": ", label.name, FormatPosition(label.shape, fault.position),
                   " is ", Show(label, fault.value), ", but ",
                   is_id ? WhyIdIsBad(step) : WhyOffsetIsBad(step, fault)));
}

}  // namespace tensord
