#include "kernels/graph/binding.h"

#include "kernels/graph/primitives/rows.h"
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

// How many things the offsets point into, and those words. Unless a check says otherwise, they are
// the elements of the input just before them.
std::pair<int64_t, std::string> Total(const Step& step, int input) {
  if (const auto* check = step.primitive.As<CheckOffsets>()) {
    return {check->total, step.labels[input].rule};
  }
  const int64_t total = step.inputs[input - 1].size();
  return {total, absl::StrCat(step.labels[input - 1].name, " has ", total,
                              total == 1 ? " element" : " elements")};
}

std::string WhyOffsetIsBad(const Step& step, const Fault& fault) {
  const OperandLabel& label = step.labels[fault.input];
  if (fault.position == 0 && fault.value != 0) return "the first entry must be 0";
  const bool huge = label.is_unsigned && fault.value < 0;
  if (fault.value < fault.previous && !huge) {
    return absl::StrCat(label.name, "[", fault.position - 1, "] is ", fault.previous,
                        ", and entries must never fall");
  }
  const auto [total, owner] = Total(step, fault.input);
  return absl::StrCat(owner, huge || fault.value > total
                                 ? absl::StrCat(" (valid: ", fault.previous, " to ", total, ")")
                                 : ", and the last entry must equal that");
}

}  // namespace

int FaultedInput(const Step& step, bool in_ids) {
  if (step.inputs.size() == 1) return 0;
  if (in_ids) return GatherRows::kIds;
  return step.primitive.Is<PadSegments>() ? PadSegments::kOffsets : GatherReduce::kOffsets;
}

absl::Status DescribeFault(const Binding& binding, const Fault& fault) {
  const Step& step = binding.steps[fault.step];
  const OperandLabel& label = step.labels[fault.input];
  std::string_view reason = label.reason;
  std::string why = label.rule;
  if (fault.input == GatherRows::kIds && !step.primitive.Is<PadSegments>()) {
    reason = "INDEX_OUT_OF_RANGE";
    why = WhyIdIsBad(step);
  } else if (!step.primitive.Is<CheckRange>()) {
    reason = "BAD_OFFSETS";
    why = WhyOffsetIsBad(step, fault);
  }
  return MakeError(
      absl::StatusCode::kInvalidArgument, reason, label.name,
      absl::StrCat(step.origin, ": ", label.name, FormatPosition(label.shape, fault.position),
                   " is ", Show(label, fault.value), ", but ", why));
}

}  // namespace tensord
