#include "server/schedule/placement.h"

#include <algorithm>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

// Round figures, in bytes a second and in seconds. They need only put the devices in order. The
// GPU's are an H100's: a link carries 40 GB/s, but pageable memory is staged at 5 to 30, and a job
// that takes 13 us on a busy core takes 40 or more on one that has just woken.
constexpr double kCoreRate = 8e9;
constexpr double kHostMemoryRate = 60e9;
constexpr double kGpuRate = 2500e9;
constexpr double kLinkRate = 15e9;
constexpr double kGpuLatency = 40e-6;
constexpr double kQueuedJob = 5e-6;
constexpr double kMoveLatency = 50e-6;
constexpr double kBytesPerThread = 256e3;

// A smaller tensor is stored on the host, where small runs are quickest.
constexpr size_t kSmallestGpuPut = size_t{1} << 20;

bool MostlyOnGpus(absl::Span<const Store::Lookup> refs) {
  size_t on_host = 0;
  size_t on_gpus = 0;
  for (const Store::Lookup& ref : refs) {
    const Tensor& tensor = ref.found->tensor();
    (tensor.on_host() ? on_host : on_gpus) += tensor.bytes() + 1;
  }
  return on_gpus > on_host;
}

}  // namespace

struct Placement::Estimate {
  Accelerator* gpu = nullptr;
  double run = std::numeric_limits<double>::infinity();  // With its wait, once all refs are there.
  double move = 0;                                       // To bring the others.
  Resident* largest_missing = nullptr;

  double total() const { return run + move; }
};

Placement::Placement(Device& cpu, int cpu_threads, std::vector<Accelerator*> gpus,
                     std::string why_no_gpu)
    : cpu_(cpu),
      cpu_threads_(cpu_threads),
      gpus_(std::move(gpus)),
      why_no_gpu_(std::move(why_no_gpu)) {}

Placement::Estimate Placement::EstimateOn(Accelerator* gpu, const Demand& demand) const {
  const DeviceStats stats = gpu != nullptr ? gpu->stats() : cpu_.stats();
  const double work =
      static_cast<double>(demand.work_bytes) + static_cast<double>(stats.queued_work_bytes);
  Estimate estimate{.gpu = gpu};
  if (gpu != nullptr) {
    estimate.run = kGpuLatency + kQueuedJob * static_cast<double>(stats.queue_depth) +
                   work / kGpuRate + static_cast<double>(demand.host_bytes) / kLinkRate;
  } else {
    const double threads = std::clamp<double>(work / kBytesPerThread, 1, cpu_threads_);
    estimate.run = work / std::min(threads * kCoreRate, kHostMemoryRate);
  }
  size_t largest = 0;
  for (const Store::Lookup& ref : demand.refs) {
    if (ref.found->At(gpu) != nullptr) continue;
    const size_t bytes = ref.found->tensor().bytes();
    estimate.move += kMoveLatency + static_cast<double>(bytes) / kLinkRate;
    if (bytes >= largest) estimate.largest_missing = ref.found.get();
    largest = std::max(largest, bytes);
  }
  return estimate;
}

// One run seldom pays for moving a large table, but many do. So each run that would have been
// quicker elsewhere is counted against the table, which is copied once the losses equal the price.
Accelerator* Placement::Fastest(const Demand& demand, bool cpu_allowed) {
  Estimate now;
  if (cpu_allowed) now = EstimateOn(nullptr, demand);
  Estimate later;
  const size_t first = gpus_.size() > 1 ? rotation_.fetch_add(1, std::memory_order_relaxed) : 0;
  for (size_t i = 0; i < gpus_.size(); ++i) {
    const Estimate estimate = EstimateOn(gpus_[(first + i) % gpus_.size()], demand);
    if (estimate.total() < now.total()) now = estimate;
    if (estimate.run < later.run) later = estimate;
  }
  const bool pays = later.largest_missing != nullptr && later.gpu != now.gpu &&
                    later.run < now.run &&
                    later.largest_missing->Missed(later.gpu, now.run - later.run, later.move);
  return pays ? later.gpu : now.gpu;
}

Accelerator* Placement::Roomiest() const {
  return *std::ranges::max_element(gpus_, {}, [](const Accelerator* gpu) {
    const DeviceStats stats = gpu->stats();
    return stats.memory_bytes - std::min(stats.memory_bytes, stats.memory_used_bytes);
  });
}

absl::Status Placement::NoSuchGpu(std::string_view device) const {
  const auto name = [](std::string* out, const Accelerator* gpu) { out->append(gpu->name()); };
  return MakeError(absl::StatusCode::kFailedPrecondition, "NO_SUCH_DEVICE", device,
                   absl::StrCat("device is ", Quote(device), ", but this server has ",
                                gpus_.empty() ? "no GPU: " + why_no_gpu_
                                              : "only cpu, " + absl::StrJoin(gpus_, ", ", name)));
}

Target Placement::Prefer(std::string_view device, const Target& chosen, Accelerator* place) const {
  if (chosen.named && (place == nullptr || !absl::EqualsIgnoreCase(device, "cuda"))) return chosen;
  return place == nullptr ? cpu() : Target{.device = place, .gpu = place, .named = chosen.named};
}

absl::StatusOr<Target> Placement::Choose(std::string_view device, const Demand& demand) {
  if (device.empty() || absl::EqualsIgnoreCase(device, "auto")) {
    if (gpus_.empty() || (demand.is_put && demand.host_bytes < kSmallestGpuPut)) return cpu();
    // What was put on a GPU is not drawn back to the host for the sake of a few microseconds.
    Accelerator* gpu = demand.is_put ? Roomiest() : Fastest(demand, !MostlyOnGpus(demand.refs));
    return gpu == nullptr ? cpu() : Target{.device = gpu, .gpu = gpu};
  }
  if (absl::EqualsIgnoreCase(device, "cpu")) return Target{.device = &cpu_, .named = true};
  if (absl::EqualsIgnoreCase(device, "cuda")) {
    if (gpus_.empty()) return NoSuchGpu(device);
    Accelerator* gpu = demand.is_put ? Roomiest() : Fastest(demand, /*cpu_allowed=*/false);
    return Target{.device = gpu, .gpu = gpu, .named = true};
  }
  for (Accelerator* gpu : gpus_) {
    if (absl::EqualsIgnoreCase(device, gpu->name())) {
      return Target{.device = gpu, .gpu = gpu, .named = true};
    }
  }
  uint32_t ordinal = 0;
  if (absl::StartsWithIgnoreCase(device, "cuda:") && absl::SimpleAtoi(device.substr(5), &ordinal)) {
    return NoSuchGpu(device);
  }
  return Invalid("device is ", Quote(device),
                 ", but must be auto, cpu, cuda, or cuda:N for one GPU");
}

}  // namespace tensord
