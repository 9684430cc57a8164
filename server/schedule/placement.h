#ifndef TENSORD_SERVER_SCHEDULE_PLACEMENT_H_
#define TENSORD_SERVER_SCHEDULE_PLACEMENT_H_

#include <atomic>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/runtime/device.h"
#include "server/store/store.h"

namespace tensord {

// A device to run on.
struct Target {
  Device* device = nullptr;
  Accelerator* gpu = nullptr;  // The same device, or null for the CPU.
  bool named = false;          // The client asked for it, so it is never swapped for the CPU.
};

// What placement knows of a run.
struct Demand {
  size_t work_bytes = 0;
  size_t host_bytes = 0;  // Inputs and outputs that a GPU would have to copy.
  absl::Span<const Store::Lookup> refs;
  // A tensor that is only being stored, of `host_bytes`: what matters is where there is room.
  bool is_put = false;
};

// Chooses the device for a run. Thread-safe; the devices outlive it.
class Placement {
 public:
  // `why_no_gpu` is for a client that asks for one when `gpus` is empty.
  Placement(Device& cpu, int cpu_threads, std::vector<Accelerator*> gpus, std::string why_no_gpu);

  // `device` is the client's word: "", "auto", "cpu", "cuda" or "cuda:1".
  absl::StatusOr<Target> Choose(std::string_view device, const Demand& demand);

  // `place`, which is null for the host, if the client's word `device` allows it; else `chosen`.
  Target Prefer(std::string_view device, const Target& chosen, Accelerator* place) const;

  Target cpu() const { return {.device = &cpu_}; }
  const std::vector<Accelerator*>& gpus() const { return gpus_; }

 private:
  struct Estimate;

  Estimate EstimateOn(Accelerator* gpu, const Demand& demand) const;
  Accelerator* Fastest(const Demand& demand, bool cpu_allowed);
  Accelerator* Roomiest() const;
  absl::Status NoSuchGpu(std::string_view device) const;

  Device& cpu_;
  const int cpu_threads_;
  const std::vector<Accelerator*> gpus_;
  const std::string why_no_gpu_;
  std::atomic<size_t> rotation_ = 0;  // Breaks ties between GPUs.
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_PLACEMENT_H_
