// Runs the table of kernel cases on every GPU, going on past failures.
#include <iostream>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tests/emulation/huge_cases.h"
#include "tests/emulation/test_gpu.h"

namespace tensord::testing {
namespace {

constexpr std::string_view kUsage = R"(usage: tensord-gpu-cases [--small] [--filter=TEXT]

Runs the table of kernel cases on every visible GPU. Exits with 0 only if some ran and none failed.
  --small        leave out the cases of megabytes and gigabytes, as under compute-sanitizer
  --filter=TEXT  run only the cases whose names contain TEXT
)";

struct Options {
  bool small = false;
  std::string_view filter;
};

struct Tally {
  int passed = 0;
  int failed = 0;

  void Add(std::string_view name, const absl::Status& status) {
    ++(status.ok() ? passed : failed);
    if (!status.ok()) std::cout << "FAILED " << name << ": " << status.message() << '\n';
  }
};

void RunCases(TestGpu& gpu, const Options& options, Tally& tally) {
  std::cout << "Running on " << gpu.name() << '\n';
  for (const KernelCase& kernel_case : KernelCases()) {
    if (options.small && kernel_case.large) continue;
    if (!absl::StrContains(kernel_case.name, options.filter)) continue;
    tally.Add(kernel_case.name, CheckCase(kernel_case, StepsOn(gpu)));
  }
  if (options.small) return;
  for (const HugeCase& huge : HugeCases()) {
    if (!absl::StrContains(huge.name, options.filter)) continue;
    const absl::Status status = huge.check(gpu);
    if (absl::IsResourceExhausted(status)) {
      std::cout << "SKIPPED " << huge.name << ": " << status.message() << '\n';
    } else {
      tally.Add(huge.name, status);
    }
  }
}

int Main(absl::Span<char*> arguments) {
  std::cout << std::unitbuf;
  Options options;
  for (std::string_view argument : arguments) {
    if (argument == "--small") {
      options.small = true;
    } else if (absl::ConsumePrefix(&argument, "--filter=")) {
      options.filter = argument;
    } else if (argument == "--help") {
      std::cout << kUsage;
      return 0;
    } else {
      std::cerr << "there is no option " << argument << '\n' << kUsage;
      return 2;
    }
  }
  Tally tally;
  const auto gpus = OpenTestGpus();
  if (gpus.ok()) {
    for (const std::unique_ptr<TestGpu>& gpu : *gpus) RunCases(*gpu, options, tally);
  } else {
    std::cerr << gpus.status().message() << '\n';
  }
  std::cout << tally.passed << " passed, " << tally.failed << " failed\n";
  return tally.passed > 0 && tally.failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tensord::testing

int main(int argc, char** argv) {
  return tensord::testing::Main({argv + 1, static_cast<size_t>(argc - 1)});
}
