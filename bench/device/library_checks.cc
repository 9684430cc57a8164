#include "bench/device/library_checks.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/system_runtime.h"
#include "kernels/graph/primitives/contraction.h"
#include "kernels/tensor/error.h"
#include "tests/cuda/device_checks.h"
#include "tests/cuda/map_programs.h"
#include "tests/cuda/warnings.h"

namespace tensord::bench {
namespace {

absl::StatusOr<std::unique_ptr<Accelerator>> Open(const Setup& setup, const cuda::Tuning& tuning) {
  TD_ASSIGN_OR_RETURN(auto devices,
                      cuda::OpenDevicesOn(cuda::SystemRuntime(), setup.options, tuning));
  return std::move(devices.front());
}

absl::Status Conclude(std::string_view library, testing::Warnings& warnings, size_t cases) {
  const std::vector<std::string> lines = warnings.Take();
  if (lines.empty()) {
    absl::PrintF("%d cases passed with %s.\n", cases, library);
  } else if (absl::StrContains(lines[0], absl::StrCat(library, " cannot be used"))) {
    absl::PrintF("Skipped: %s\n", lines[0]);
  } else {
    return absl::InternalError(absl::StrJoin(lines, "\n"));
  }
  return absl::OkStatus();
}

absl::Status CheckLibrary(const Setup& setup, std::string_view library,
                          std::string_view primitive) {
  testing::Warnings warnings;
  cuda::Tuning tuning = setup.tuning;
  tuning.library_work_bytes = 0;
  tuning.generated_kernels = 0;
  TD_ASSIGN_OR_RETURN(const auto device, Open(setup, tuning));
  size_t cases = 0;
  for (const testing::KernelCase& kernel_case : testing::KernelCases()) {
    if (!kernel_case.name.starts_with(primitive)) continue;
    if (setup.quick && (kernel_case.large || cases >= 8)) continue;
    TD_RETURN_IF_ERROR(CheckCase(kernel_case, testing::StepsOn(*device)));
    if (!kernel_case.large && cases % 3 == 0) {
      TD_RETURN_IF_ERROR(CheckCase(kernel_case, testing::ReplayedOn(*device)));
    }
    ++cases;
  }
  return Conclude(library, warnings, cases);
}

}  // namespace

absl::Status CheckNvrtc(const Setup& setup) {
  testing::Warnings warnings;
  cuda::Tuning tuning = setup.tuning;
  tuning.await_generated_kernels = true;
  TD_ASSIGN_OR_RETURN(const auto generating, Open(setup, tuning));
  tuning.generated_kernels = 0;
  TD_ASSIGN_OR_RETURN(const auto interpreting, Open(setup, tuning));
  TD_RETURN_IF_ERROR(CheckSameResults(*generating, *interpreting, testing::SamplerCases()));
  for (const testing::KernelCase& kernel_case : testing::LayoutCases()) {
    TD_RETURN_IF_ERROR(CheckCase(kernel_case, testing::StepsOn(*generating)));
  }
  // Its jobs recur, so that generated kernels come to be nodes of graphs.
  TD_RETURN_IF_ERROR(
      testing::CheckUnderStress({&generating, 1}, {2, setup.quick ? 5 : 200, 4096, 3}));
  return Conclude("NVRTC", warnings,
                  testing::SamplerCases().size() + testing::LayoutCases().size());
}

absl::Status CheckCublasLt(const Setup& setup) {
  return CheckLibrary(setup, "cuBLASLt", MatrixProduct::kName);
}

absl::Status CheckCudnn(const Setup& setup) {
  return CheckLibrary(setup, "cuDNN", Convolution::kName);
}

}  // namespace tensord::bench
