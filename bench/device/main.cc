// Checks and measures the CUDA device on this machine's GPUs, and prints Markdown.
#include <algorithm>
#include <cstdio>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "bench/device/library_checks.h"
#include "bench/device/measurements.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/system_runtime.h"
#include "kernels/tensor/error.h"
#include "tests/cuda/device_checks.h"

namespace tensord::bench {
namespace {

constexpr std::string_view kUsage = R"(usage: tensord-gpu-device-check [FLAGS]

  --quick          small sizes: tries the code, and its figures mean nothing
  --only PART      cases, stress, transfers, overlap or latency; or nvrtc, cublaslt or cudnn, which
                   run only if they are named
  --threads N      CPU threads for staging (default: all)
  --chunk-kib N    the size of a staging chunk
  --chunks N       how many there are
)";

constexpr std::string_view kParts[] = {"cases",   "stress", "transfers", "overlap",
                                       "latency", "nvrtc",  "cublaslt",  "cudnn"};

struct Flags {
  Setup setup;
  std::string_view only;
  int threads = cpu::AvailableThreads();
};

bool Parse(absl::Span<char* const> words, Flags& flags) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view flag = words[i];
    if (flag == "--quick") {
      flags.setup.quick = true;
      continue;
    }
    if (++i == words.size()) return false;
    const std::string_view value = words[i];
    int number = 0;
    const bool counts = absl::SimpleAtoi(value, &number) && number > 0 && number <= 65536;
    if (flag == "--only" && std::ranges::count(kParts, value) != 0) {
      flags.only = value;
    } else if (flag == "--threads" && counts) {
      flags.threads = number;
    } else if (flag == "--chunk-kib" && counts) {
      flags.setup.tuning.staging_chunk_bytes = static_cast<size_t>(number) << 10;
    } else if (flag == "--chunks" && counts) {
      flags.setup.tuning.staging_chunks = number;
    } else {
      return false;
    }
  }
  return true;
}

// Prints a row for each check as it ends.
class Table {
 public:
  Table() { absl::PrintF("| check | result | seconds |\n|---|---|--:|\n"); }

  void Add(const std::string& what, const absl::Status& status) {
    const absl::Time now = absl::Now();
    absl::PrintF("| %s | %s | %.1f |\n", what, status.ok() ? "ok" : "FAILED: " + status.ToString(),
                 absl::ToDoubleSeconds(now - std::exchange(last_, now)));
    if (!status.ok()) verdict_ = absl::InternalError("see the table");
  }
  const absl::Status& verdict() const { return verdict_; }

 private:
  absl::Time last_ = absl::Now();
  absl::Status verdict_;
};

absl::StatusOr<std::vector<std::unique_ptr<Accelerator>>> OpenAll(const Setup& setup,
                                                                  size_t max_memory = 0) {
  cuda::Options options = setup.options;
  options.ordinals.clear();
  options.max_memory = max_memory;
  return cuda::OpenDevicesOn(cuda::SystemRuntime(), options, setup.tuning);
}

absl::Status CheckCases(const Setup& setup) {
  TD_ASSIGN_OR_RETURN(const auto devices, OpenAll(setup));
  Table table;
  for (const auto& device : devices) {
    table.Add(device->name() + ": the table of cases",
              testing::CheckCaseTable(*device, setup.quick ? 41 : 1, !setup.quick));
  }
  return table.verdict();
}

absl::Status CheckStress(const Setup& setup) {
  TD_ASSIGN_OR_RETURN(auto devices, OpenAll(setup));
  Table table;
  const std::string stress = "jobs, bad ids, cancellations and transfers at once";
  table.Add(stress + ", small",
            testing::CheckUnderStress(devices, {4, setup.quick ? 10 : 2000, 4096, 1}));
  if (!setup.quick) {
    table.Add(stress + ", large", testing::CheckUnderStress(devices, {12, 300, 1 << 23, 2}));
  }

  // Under a limit, so that a GPU that others share is not taken from them.
  devices.clear();
  TD_ASSIGN_OR_RETURN(devices, OpenAll(setup, size_t{1} << (setup.quick ? 22 : 30)));
  for (const auto& device : devices) {
    table.Add(device->name() + ": a full pool", testing::CheckFullPool(*device));
  }
  return table.verdict();
}

int Main(Flags flags) {
  const std::unique_ptr<Workers> workers = cpu::StartWorkers(flags.threads);
  Setup& setup = flags.setup;
  setup.options.workers = workers.get();
  setup.options.hang_timeout = absl::Seconds(20);
  {
    const auto devices = cuda::OpenDevices(setup.options);
    if (!devices.ok()) {
      absl::PrintF("FAILED: no GPU: %s\n", devices.status().message());
      return 1;
    }
    const Accelerator& first = *devices->front();
    if (!absl::SimpleAtoi(first.name().substr(first.name().find(':') + 1),
                          &setup.options.ordinals.emplace_back())) {
      return 1;
    }
    absl::PrintF("Checks run on every GPU (%d), measurements on %s (%s) with %d CPU threads.\n",
                 devices->size(), first.name(), first.description(), workers->size());
  }
  bool passed = true;
  const auto run = [&](std::string_view name, absl::Status (*part)(const Setup&)) {
    if (!flags.only.empty() && flags.only != name) return;
    absl::PrintF("\n");
    const absl::Status status = part(setup);
    if (!status.ok()) absl::PrintF("\nFAILED: %s: %s\n", name, status.message());
    passed &= status.ok();
  };
  run("cases", CheckCases);
  run("stress", CheckStress);
  run("transfers", MeasureTransfers);
  run("overlap", MeasureOverlap);
  run("latency", MeasureLatency);
  if (!flags.only.empty()) {
    run("nvrtc", CheckNvrtc);
    run("cublaslt", CheckCublasLt);
    run("cudnn", CheckCudnn);
  }
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace tensord::bench

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  tensord::bench::Flags flags;
  if (!tensord::bench::Parse({argv + 1, static_cast<size_t>(argc - 1)}, flags)) {
    absl::FPrintF(stderr, "%s", tensord::bench::kUsage);
    return 2;
  }
  return tensord::bench::Main(std::move(flags));
}
