#include "tests/cuda/device_checks.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"
#include "tests/cuda/workloads.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

absl::Status Unexpected(std::string_view what, const absl::Status& status) {
  return absl::InternalError(absl::StrCat(what, " gave {", status.ToString(), "}"));
}

// The device allocates the slots that are written, so only their outputs can be compared.
absl::Status RunCase(Accelerator& device, const Binding& steps, SlotBytes& slots, bool resident,
                     bool to_host, int rehearsals = 0) {
  auto binding = std::make_shared<Binding>(steps);
  binding->outputs.clear();
  for (const Step& step : steps.steps) {
    binding->outputs.insert(binding->outputs.end(), step.outputs.begin(), step.outputs.end());
  }
  Job job = {.binding = binding};
  job.to_host.assign(binding->outputs.size(), to_host);
  for (; rehearsals > 0; --rehearsals) {
    Job rehearsal = job;
    for (int i = 0; i < binding->num_inputs; ++i) {
      rehearsal.inputs.push_back(HostTensor(Ints(slots[i].size() / 4 + 1)));
    }
    TD_RETURN_IF_ERROR(Start(device, std::move(rehearsal)).get().status);
  }
  for (int i = 0; i < binding->num_inputs; ++i) {
    Tensor input = {DType::kUInt8, {std::ssize(slots[i])}, AllocateHost(slots[i].size()).value()};
    std::ranges::copy(slots[i], input.data());
    if (resident) {
      TD_ASSIGN_OR_RETURN(input, Resident(device, input));
    }
    job.inputs.push_back(std::move(input));
  }
  JobResult result = Start(device, std::move(job)).get();
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    Tensor& output = result.outputs[i];
    if (output.on_host() != to_host) return absl::InternalError("an output is in the wrong place");
    if (!to_host) {
      TD_ASSIGN_OR_RETURN(
          output.buffer, StartDownload(device, output.buffer, output.offset, output.bytes()).get());
      output.offset = 0;
    }
    const View& view = binding->outputs[i];
    std::copy_n(output.data(), output.bytes(), slots[view.slot].data() + view.byte_offset());
  }
  return result.status;
}

class Stresser {
 public:
  static constexpr int kRows = 100, kWidth = 12;

  Stresser(absl::Span<const std::unique_ptr<Accelerator>> devices, const Ints& table,
           absl::Span<const Tensor> replicas, size_t most_elements, uint32_t seed)
      : devices_(devices),
        table_(table),
        replicas_(replicas),
        most_(most_elements),
        random_(seed) {}

  absl::Status Round() {
    const size_t index = Below(devices_.size());
    Accelerator& device = *devices_[index];
    switch (Below(7)) {
      case 0: return Within("lookups", Lookups(device, replicas_[index]));
      case 1: return Within("a chain of jobs", Chain(device));
      case 2: return Within("cancelled jobs", Cancel(device));
      case 3: return Within("a write and a move", WriteAndMove(device));
      case 4: return Within("an abandoned upload", Abandon(device));
      case 5: return Within("a job that recurs", Recur(device, replicas_[index]));
      default: return Within("a tiny job", Tiny(device));
    }
  }

 private:
  using Runs = std::vector<std::pair<Ints, std::future<JobResult>>>;

  size_t Below(size_t limit) { return random_() % limit; }
  // Each order of magnitude is as likely as the next.
  size_t Count(size_t most) {
    return static_cast<size_t>(std::pow(most, static_cast<double>(Below(1001)) / 1000));
  }
  Ints Values() { return SeededInts(Count(most_), random_()); }

  // A third of the time, one is bad.
  Ints Ids(size_t count) {
    Ints ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(Below(kRows));
    if (Below(3) == 0) ids[Below(ids.size())] = kRows + static_cast<int32_t>(Below(1000));
    return ids;
  }

  absl::Status Lookups(Accelerator& device, const Tensor& table) {
    Runs runs(1 + Below(12));
    for (auto& [ids, result] : runs) {
      ids = Ids(Count(most_ / kWidth / 4));
      result = Start(device, LookupJob(table, HostTensor(ids), Below(2) == 0));
    }
    return Collect(runs, 0);
  }

  // One binding for all, so that it is recorded while other threads use the GPU.
  absl::Status Recur(Accelerator& device, const Tensor& table) {
    constexpr int kSteps = 17;
    Runs runs(1 + Below(4));
    for (auto& [ids, result] : runs) {
      ids = Ids(16);
      Job job = ModelJob(table, HostTensor(ids), kSteps, Below(4) != 0);
      if (model_ == nullptr) model_ = job.binding;
      job.binding = model_;
      result = Start(device, std::move(job));
    }
    return Collect(runs, kSteps);
  }

  absl::Status Collect(Runs& runs, int added) {
    absl::Status status;
    for (auto& [ids, pending] : runs) {
      const JobResult result = pending.get();
      const auto bad = std::ranges::find_if(ids, [](int32_t id) { return id >= kRows; });
      if (bad == ids.end()) {
        status.Update(Compare(result, Plus(LookUp(table_, kWidth, ids), added)));
      } else if (!result.status.message().starts_with(
                     absl::StrCat("lookup: ids[", bad - ids.begin(), "] is ", *bad, ","))) {
        status.Update(Unexpected("a bad id", result.status));
      }
    }
    return status;
  }

  absl::Status Chain(Accelerator& device) {
    const Ints values = Values();
    Tensor x = HostTensor(values);
    int added = 0;
    for (int i = 0; i < 3; ++i) {
      const int steps = 1 + static_cast<int>(Below(4));
      x.buffer->set_writable(Below(2) == 0);
      JobResult result = Start(device, AddJob(std::move(x), steps, Below(2) == 0)).get();
      TD_RETURN_IF_ERROR(result.status);
      x = std::move(result.outputs[0]);
      added += steps;
    }
    return Compare(x, Plus(values, added));
  }

  absl::Status Cancel(Accelerator& device) {
    const Ints values = Values();
    const Tensor x = HostTensor(values);
    Cancellation cancellation;
    std::vector<std::future<JobResult>> runs(6);
    for (std::future<JobResult>& run : runs) {
      Job job = AddJob(x, 2);
      job.cancellation = &cancellation;
      run = Start(device, std::move(job));
    }
    absl::SleepFor(absl::Microseconds(Count(2000) - 1));
    cancellation.Cancel();
    absl::Status status;
    for (std::future<JobResult>& run : runs) {
      const JobResult result = run.get();
      if (!absl::IsCancelled(result.status)) status.Update(Compare(result, Plus(values, 2)));
    }
    return status;
  }

  absl::Status WriteAndMove(Accelerator& device) {
    const Ints values = Values();
    Tensor x = HostTensor(values);
    const size_t piece = x.bytes() / 500 + Count(x.bytes());
    TD_ASSIGN_OR_RETURN(x.buffer, WriteInPieces(device, *x.buffer, piece));
    TD_ASSIGN_OR_RETURN(x, Resident(*devices_[Below(devices_.size())], x));
    return Compare(x, values);
  }

  absl::Status Abandon(Accelerator& device) {
    const Tensor x = HostTensor(Values());
    TD_ASSIGN_OR_RETURN(const BufferPtr buffer, device.Allocate(x.bytes()));
    return device.Write(buffer, 0, {x.data(), x.bytes() / 2});
  }

  // Few shapes and ever new data, so that graphs replay.
  absl::Status Tiny(Accelerator& device) {
    const Ints values = SeededInts(1 + Below(600), random_());
    return Compare(Start(device, AddJob(HostTensor(values), 8)).get(), Plus(values, 8));
  }

  absl::Span<const std::unique_ptr<Accelerator>> devices_;
  const Ints& table_;
  absl::Span<const Tensor> replicas_;
  size_t most_;
  std::mt19937 random_;
  std::shared_ptr<const Binding> model_;
};

absl::Status ExpectFull(std::string_view what, const absl::Status& status) {
  if (absl::IsResourceExhausted(status) && ErrorReason(status) == "DEVICE_FULL" &&
      status.message().ends_with("(--max-gpu-memory)")) {
    return absl::OkStatus();
  }
  return Unexpected(what, status);
}

}  // namespace

RunSteps StepsOn(Accelerator& device, bool resident, bool to_host) {
  return [&device, resident, to_host](const Binding& binding, SlotBytes& slots) {
    return RunCase(device, binding, slots, resident, to_host);
  };
}

RunSteps ReplayedOn(Accelerator& device) {
  return [&device](const Binding& binding, SlotBytes& slots) {
    return RunCase(device, binding, slots, /*resident=*/false, /*to_host=*/true, /*rehearsals=*/4);
  };
}

absl::Status CheckSameResults(Accelerator& one, Accelerator& other,
                              absl::Span<const KernelCase> cases) {
  for (const KernelCase& kernel_case : cases) {
    KernelCase::Data data = kernel_case.make();
    SlotBytes second = data.slots;
    TD_RETURN_IF_ERROR(StepsOn(one)(*data.binding, data.slots));
    TD_RETURN_IF_ERROR(StepsOn(other)(*data.binding, second));
    const View& view = data.binding->steps[0].outputs[0];
    const size_t size = SizeOf(view.dtype);
    for (int64_t i = 0; i < view.size(); ++i) {
      const std::byte* a = &data.slots[view.slot][view.byte_offset() + i * size];
      const std::byte* b = &second[view.slot][view.byte_offset() + i * size];
      if (std::equal(a, a + size, b)) continue;
      const double x = LoadReal(view.dtype, a);
      const double y = LoadReal(view.dtype, b);
      if (std::isnan(x) && std::isnan(y)) continue;
      return absl::InternalError(
          absl::StrCat(kernel_case.name, ": element ", i, " is both ", x, " and ", y));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCaseTable(Accelerator& device, size_t stride, bool with_large) {
  const std::vector<KernelCase>& cases = KernelCases();
  std::mt19937 random(stride);
  for (size_t i = 0; i < cases.size(); i += stride) {
    if (cases[i].large && !with_large) continue;
    const auto places = random();
    TD_RETURN_IF_ERROR(CheckCase(cases[i], StepsOn(device, (places & 1) != 0, (places & 2) != 0)));
  }
  return CheckDrained(device);
}

absl::Status CheckUnderStress(absl::Span<const std::unique_ptr<Accelerator>> devices,
                              const StressSize& size) {
  const Ints table = SeededInts(Stresser::kRows * Stresser::kWidth, size.seed);
  std::vector<Tensor> replicas;
  for (const auto& device : devices) {
    TD_ASSIGN_OR_RETURN(replicas.emplace_back(),
                        Resident(*device, HostTensor(table, {Stresser::kRows, Stresser::kWidth})));
  }
  std::vector<absl::Status> statuses(size.threads);
  {
    std::vector<std::jthread> threads(size.threads);
    for (int i = 0; i < size.threads; ++i) {
      threads[i] = std::jthread([&, i] {
        Stresser stresser(devices, table, replicas, size.most_elements, size.seed * 1000 + i);
        for (int round = 0; round < size.rounds && statuses[i].ok(); ++round) {
          statuses[i] = stresser.Round();
          if (i == 0 && round % 16 == 15) devices[0]->Trim();
        }
      });
    }
  }
  replicas.clear();
  for (const absl::Status& status : statuses) TD_RETURN_IF_ERROR(status);
  for (const auto& device : devices) TD_RETURN_IF_ERROR(CheckDrained(*device));
  return absl::OkStatus();
}

absl::Status CheckFullPool(Accelerator& device) {
  const Ints values = SeededInts(4096, 1);
  {
    TD_ASSIGN_OR_RETURN(const Tensor x, Resident(device, HostTensor(values)));
    std::vector<BufferPtr> held;
    for (size_t bytes = device.stats().memory_bytes; bytes >= x.bytes() / 2;) {
      absl::StatusOr<BufferPtr> buffer = device.Allocate(bytes);
      if (buffer.ok()) {
        held.push_back(*std::move(buffer));
      } else {
        TD_RETURN_IF_ERROR(ExpectFull("Allocate", buffer.status()));
        bytes /= 2;
      }
      const DeviceStats stats = device.stats();
      if (stats.memory_used_bytes > stats.memory_bytes) {
        return absl::InternalError("the limit was passed");
      }
    }
    TD_RETURN_IF_ERROR(ExpectFull("Import", Resident(device, HostTensor(values)).status()));
    TD_RETURN_IF_ERROR(ExpectFull("a job", Start(device, AddJob(x, 1, false)).get().status));

    // The first step could run in place, but the job's last slot does not fit.
    Job job = AddJob(x, 1, false);
    auto binding = std::make_shared<Binding>(*job.binding);
    binding->slots.push_back({x.bytes()});
    binding->outputs = {IntView(2, x.shape)};
    binding->steps.push_back(
        {binding->steps[0].primitive, {IntView(1, x.shape)}, binding->outputs});
    job.binding = binding;
    x.buffer->set_writable(true);
    TD_RETURN_IF_ERROR(ExpectFull("a job in place", Start(device, job).get().status));
    TD_RETURN_IF_ERROR(Compare(x, values));
    held.clear();
    TD_RETURN_IF_ERROR(Compare(Start(device, std::move(job)).get(), Plus(values, 2)));
  }
  return CheckDrained(device);
}

absl::Status CheckDrained(const Accelerator& device) {
  DeviceStats stats;
  for (int i = 0; i < 10000; ++i) {
    stats = device.stats();
    if (stats.memory_used_bytes == 0 && stats.queue_depth == 0 && stats.queued_work_bytes == 0) {
      return absl::OkStatus();
    }
    absl::SleepFor(absl::Milliseconds(1));
  }
  return absl::InternalError(absl::StrCat(device.name(), " still has ", stats.queue_depth,
                                          " jobs and ", FormatBytes(stats.memory_used_bytes)));
}

}  // namespace tensord::testing
