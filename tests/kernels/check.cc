#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

std::string Show(DType dtype, const std::byte* at) {
  uint64_t bits = 0;
  memcpy(&bits, at, SizeOf(dtype));
  return absl::StrFormat("%.17g (0x%x)", LoadReal(dtype, at), bits);
}

// Returns the first difference, or "".
std::string CompareOutput(const Step& step, const View& view, const std::vector<double>& tolerances,
                          const std::byte* got, const std::byte* want) {
  if (memcmp(got, want, view.bytes()) == 0) return "";
  const size_t size = SizeOf(view.dtype);
  for (int64_t i = 0, count = view.size(); i < count; ++i, got += size, want += size) {
    if (memcmp(got, want, size) == 0) continue;
    if (!tolerances.empty() && kFloatTypes.contains(view.dtype)) {
      const double a = LoadReal(view.dtype, got);
      const double b = LoadReal(view.dtype, want);
      if (std::isnan(a) && std::isnan(b)) continue;
      if (tolerances[i] > 0 && std::isfinite(b) && std::abs(a - b) <= tolerances[i]) continue;
    }
    return absl::StrCat(step.origin, ": element ", FormatPosition(view.shape, i), " in slot ",
                        view.slot, " is ", Show(view.dtype, got), ", not ", Show(view.dtype, want));
  }
  return "";
}

// Overwrites each output in `want` once it is accepted; what then differs was written astray.
std::string CompareSlots(const Binding& binding, const Reference& reference, const SlotBytes& got,
                         SlotBytes& want) {
  if (!std::ranges::equal(got, want, {}, std::ranges::size, std::ranges::size)) {
    return "the slots changed their sizes";
  }
  // Last step first, since it may have overwritten an earlier one's output.
  for (size_t i = binding.steps.size(); i-- > 0;) {
    const Step& step = binding.steps[i];
    for (const View& view : step.outputs) {
      const std::byte* actual = got[view.slot].data() + view.byte_offset();
      std::byte* expected = want[view.slot].data() + view.byte_offset();
      if (!reference.fault) {
        std::string difference = CompareOutput(
            step, view, reference.tolerances[i][&view - step.outputs.data()], actual, expected);
        if (!difference.empty()) return difference;
      }
      memcpy(expected, actual, view.bytes());
    }
  }
  for (size_t slot = 0; slot < got.size(); ++slot) {
    if (memcmp(got[slot].data(), want[slot].data(), got[slot].size()) == 0) continue;
    const auto at = std::ranges::mismatch(got[slot], want[slot]).in1 - got[slot].begin();
    return absl::StrCat("byte ", at, " of slot ", slot, " changed, but is part of no output");
  }
  return "";
}

}  // namespace

absl::Status CheckCase(const KernelCase& kernel_case, const RunSteps& run) {
  KernelCase::Data data = kernel_case.make();
  const Binding& binding = *data.binding;
  SlotBytes want = data.slots;
  const Reference reference = RunReference(binding, want);
  const absl::Status expected =
      reference.fault ? DescribeFault(binding, *reference.fault) : absl::OkStatus();

  const absl::Status status = run(binding, data.slots);
  const std::string difference = status == expected
                                     ? CompareSlots(binding, reference, data.slots, want)
                                     : absl::StrCat("the status is {", status.ToString(),
                                                    "}, not {", expected.ToString(), "}");
  if (difference.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(kernel_case.name, ": ", difference));
}

}  // namespace tensord::testing
