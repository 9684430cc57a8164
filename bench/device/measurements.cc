#include "bench/device/measurements.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <thread>

#include "absl/strings/str_format.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/system_runtime.h"
#include "kernels/tensor/error.h"
#include "tests/cuda/workloads.h"

namespace tensord::bench {
namespace {

using Clock = std::chrono::steady_clock;
using testing::Ints;

double Since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double Quantile(std::vector<double> samples, double share) {
  std::ranges::sort(samples);
  return samples[static_cast<size_t>(share * static_cast<double>(samples.size()))];
}

// Quicker to notice than a sleeping wait, whose wake-up would be measured too.
template <typename Result>
Result Poll(std::future<Result> future) {
  while (future.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    std::this_thread::yield();
  }
  return future.get();
}

absl::StatusOr<std::unique_ptr<Accelerator>> Open(const Setup& setup, const cuda::Tuning& tuning) {
  TD_ASSIGN_OR_RETURN(auto devices,
                      cuda::OpenDevicesOn(cuda::SystemRuntime(), setup.options, tuning));
  return std::move(devices[0]);
}

// The peer: one cudaMemcpyAsync between pinned memory and the GPU, then a synchronisation.
class PlainCopy {
 public:
  ~PlainCopy() {
    if (stream_ != nullptr) runtime_.DestroyStream(stream_);
    if (host_ != nullptr) runtime_.FreePinned(host_);
  }

  absl::Status Open(const Setup& setup, Accelerator& device, const Buffer& contents) {
    TD_ASSIGN_OR_RETURN(gpu_, device.Allocate(contents.size()));
    runtime_.SetDevice(setup.options.ordinals[0]);
    TD_ASSIGN_OR_RETURN(stream_, runtime_.CreateStream(false));
    TD_ASSIGN_OR_RETURN(host_, runtime_.AllocatePinned(contents.size()));
    std::memcpy(host_, contents.data(), contents.size());
    return absl::OkStatus();
  }

  absl::StatusOr<BufferPtr> Run(bool up) {
    std::byte* gpu = gpu_->data();
    TD_RETURN_IF_ERROR(runtime_.Copy(up ? gpu : host_, up ? host_ : gpu, gpu_->size(), stream_));
    TD_RETURN_IF_ERROR(runtime_.Synchronize(stream_));
    return gpu_;
  }

 private:
  cuda::Runtime& runtime_ = cuda::SystemRuntime();
  cuda::Stream stream_ = nullptr;
  std::byte* host_ = nullptr;
  BufferPtr gpu_;
};

struct Way {
  std::string name;
  size_t peer;  // Its row.
  std::function<absl::StatusOr<BufferPtr>()> run;
  std::vector<double> seconds;
};

absl::Status MeasureTransfersOf(const Setup& setup, Accelerator& device, Accelerator& unpinned,
                                size_t bytes) {
  const Ints values = testing::SeededInts(bytes / 4, 1);
  const Tensor host = testing::HostTensor(values);
  TD_ASSIGN_OR_RETURN(const Tensor there, testing::Resident(device, host));
  TD_ASSIGN_OR_RETURN(const Tensor also_there, testing::Resident(unpinned, host));
  TD_ASSIGN_OR_RETURN(const BufferPtr pinned,
                      testing::StartDownload(device, there.buffer, 0, bytes).get());
  PlainCopy plain;
  TD_RETURN_IF_ERROR(plain.Open(setup, device, *host.buffer));
  const auto write = [&](size_t piece) {
    return [&, piece] { return testing::WriteInPieces(device, *host.buffer, piece); };
  };
  std::vector<Way> ways = {
      {"pinned cudaMemcpy up", 0, [&] { return plain.Run(true); }},
      {"Import, pageable", 0, [&] { return Poll(testing::StartImport(device, host.buffer)); }},
      {"Import, pinned", 0, [&] { return Poll(testing::StartImport(device, pinned)); }},
      {"Write, one piece", 0, write(bytes)},
      {"Write, 1 MiB pieces", 0, write(size_t{1} << 20)},
      {"Write, 16 KiB pieces", 0, write(size_t{16} << 10)},
      {"pinned cudaMemcpy down", 6, [&] { return plain.Run(false); }},
      {"Download", 6, [&] { return Poll(testing::StartDownload(device, there.buffer, 0, bytes)); }},
      {"Download, pageable fallback", 6,
       [&] { return Poll(testing::StartDownload(unpinned, also_there.buffer, 0, bytes)); }}};
  for (int round = 0; round < (setup.quick ? 2 : 8); ++round) {
    for (Way& way : ways) {
      const Clock::time_point start = Clock::now();
      TD_ASSIGN_OR_RETURN(BufferPtr buffer, way.run());
      way.seconds.push_back(Since(start));
      if (round != 0) continue;
      TD_RETURN_IF_ERROR(
          Within(way.name, testing::Compare({host.dtype, host.shape, std::move(buffer)}, values)));
    }
  }
  for (const Way& way : ways) {
    const double seconds = Quantile(way.seconds, 0.5);
    absl::PrintF("| %s | %s | %.1f | %.0f%% | %.2f |\n", way.name, FormatBytes(bytes),
                 static_cast<double>(bytes) / seconds / 1e9,
                 100 * Quantile(ways[way.peer].seconds, 0.5) / seconds, way.seconds[0] * 1e3);
  }
  return absl::OkStatus();
}

// From Submit to the callback, in seconds.
absl::StatusOr<double> TimeJob(Device& device, Job job, const Ints& expected) {
  JobResult result;
  double seconds = 0;
  std::atomic<bool> done = false;
  const Clock::time_point start = Clock::now();
  device.Submit(std::move(job), [&](JobResult finished) {
    seconds = Since(start);
    result = std::move(finished);
    done.store(true);
  });
  while (!done.load()) std::this_thread::yield();
  TD_RETURN_IF_ERROR(testing::Compare(result, expected));
  return seconds;
}

using MakeJob = std::function<std::pair<Job, Ints>(uint32_t seed)>;
struct Timed {
  std::string name;
  Accelerator* device;
  MakeJob make;
};

// The jobs take turns, in bursts.
absl::Status PrintLatencies(const Setup& setup, const std::vector<Timed>& jobs) {
  std::vector<std::vector<double>> seconds(jobs.size());
  uint32_t seed = 0;
  for (int burst = 0; burst < (setup.quick ? 1 : 10); ++burst) {
    for (size_t i = 0; i < jobs.size(); ++i) {
      for (int n = 0; n < (setup.quick ? 6 : 50); ++n) {
        auto [job, expected] = jobs[i].make(++seed);
        TD_ASSIGN_OR_RETURN(seconds[i].emplace_back(),
                            TimeJob(*jobs[i].device, std::move(job), expected));
      }
    }
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    absl::PrintF("| %s | %.1f | %.1f |\n", jobs[i].name, Quantile(seconds[i], 0.5) * 1e6,
                 Quantile(seconds[i], 0.99) * 1e6);
  }
  return absl::OkStatus();
}

// With `moving`, the input is resident at another address each time.
MakeJob Adding(size_t count, int steps, Accelerator* moving = nullptr) {
  auto held = std::make_shared<std::array<Tensor, 3>>();
  return [=](uint32_t seed) {
    const Ints values = testing::SeededInts(count, seed);
    Tensor x = testing::HostTensor(values);
    if (moving != nullptr) {
      x = (*held)[seed % held->size()] = testing::Resident(*moving, x).value();
      x.buffer->set_writable(true);
    }
    return std::pair(testing::AddJob(x, steps), testing::Plus(values, steps));
  };
}

}  // namespace

absl::Status MeasureTransfers(const Setup& setup) {
  cuda::Tuning no_cache = setup.tuning;
  no_cache.pinned_bytes = 0;
  TD_ASSIGN_OR_RETURN(const auto device, Open(setup, setup.tuning));
  TD_ASSIGN_OR_RETURN(const auto unpinned, Open(setup, no_cache));
  absl::PrintF("| transfer | size | GB/s | of cudaMemcpy | first call, ms |\n");
  absl::PrintF("|---|---|--:|--:|--:|\n");
  for (const size_t mebibytes : {16, 256}) {
    TD_RETURN_IF_ERROR(
        MeasureTransfersOf(setup, *device, *unpinned, mebibytes << (setup.quick ? 12 : 20)));
  }
  return absl::OkStatus();
}

absl::Status MeasureOverlap(const Setup& setup) {
  constexpr int kJobs = 12;
  TD_ASSIGN_OR_RETURN(const auto device, Open(setup, setup.tuning));
  const Ints values = testing::SeededInts(setup.quick ? 1 << 12 : 1 << 24, 2);
  const Tensor x = testing::HostTensor(values);
  absl::PrintF(
      "| %d jobs: %s up, kernels, the same down | one at a time, ms | at once, ms | gain |\n",
      kJobs, FormatBytes(x.bytes()));
  absl::PrintF("|---|--:|--:|--:|\n");
  for (const int steps : {1, 24}) {
    const Job job = testing::AddJob(x, steps);
    std::array<std::vector<double>, 2> seconds;
    for (int round = 0; round < (setup.quick ? 2 : 14); ++round) {
      const bool at_once = round % 2 == 0;
      std::vector<std::future<JobResult>> pending;
      std::vector<JobResult> results;
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < kJobs; ++i) {
        pending.push_back(testing::Start(*device, job));
        if (!at_once) pending.back().wait();
      }
      results.reserve(kJobs);
      for (std::future<JobResult>& result : pending) results.push_back(result.get());
      seconds[at_once].push_back(Since(start));
      for (const JobResult& result : results) TD_RETURN_IF_ERROR(result.status);
      if (round >= 2) continue;
      TD_RETURN_IF_ERROR(testing::Compare(results[kJobs / 2], testing::Plus(values, steps)));
    }
    const double serial = Quantile(seconds[0], 0.5);
    const double together = Quantile(seconds[1], 0.5);
    absl::PrintF("| kernels in each: %d | %.1f | %.1f | %.2fx |\n", steps, serial * 1e3,
                 together * 1e3, serial / together);
  }
  return absl::OkStatus();
}

absl::Status MeasureLatency(const Setup& setup) {
  constexpr int kRows = 1000, kWidth = 64;
  cuda::Tuning no_graphs = setup.tuning;
  no_graphs.graph_launches = SIZE_MAX;
  no_graphs.recorded_launches = 0;
  cuda::Tuning all_graphs = setup.tuning;
  all_graphs.graph_launches = 2;
  TD_ASSIGN_OR_RETURN(const auto device, Open(setup, setup.tuning));
  TD_ASSIGN_OR_RETURN(const auto plain, Open(setup, no_graphs));
  TD_ASSIGN_OR_RETURN(const auto graphs, Open(setup, all_graphs));
  const Ints table = testing::SeededInts(kRows * kWidth, 3);
  TD_ASSIGN_OR_RETURN(const Tensor w,
                      testing::Resident(*device, testing::HostTensor(table, {kRows, kWidth})));
  TD_ASSIGN_OR_RETURN(const Tensor plain_w,
                      testing::Resident(*plain, testing::HostTensor(table, w.shape)));
  const auto some_ids = [](size_t count, uint32_t seed) {
    Ints ids = testing::SeededInts(count, seed);
    for (int32_t& id : ids) id %= kRows;
    return ids;
  };
  const auto lookup = [&](size_t count, bool to_host) -> MakeJob {
    return [&, count, to_host](uint32_t seed) {
      const Ints ids = some_ids(count, seed);
      return std::pair(testing::LookupJob(w, testing::HostTensor(ids), to_host),
                       testing::LookUp(table, kWidth, ids));
    };
  };
  const auto model = [&](const Tensor& weights, int steps) -> MakeJob {
    const size_t count = setup.quick ? 2 : 128;
    const Job first = testing::ModelJob(weights, testing::HostTensor(Ints(count)), steps);
    return [&, first, count, steps](uint32_t seed) {
      const Ints ids = some_ids(count, seed);
      Job job = first;
      job.inputs[1] = testing::HostTensor(ids);
      return std::pair(job, testing::Plus(testing::LookUp(table, kWidth, ids), steps));
    };
  };
  const MakeJob tiny = lookup(8, true);
  const MakeJob after_pause = [&](uint32_t seed) {
    absl::SleepFor(absl::Microseconds(300));
    return tiny(seed);
  };
  std::vector<Timed> jobs = {
      {"8 host ids into a resident table, 2 KiB to the host", device.get(), tiny},
      {"the same after a pause", device.get(), after_pause},
      {"the same, result kept on the GPU", device.get(), lookup(8, false)},
      {"128 ids, 32 KiB to the host", device.get(), lookup(128, true)},
      {"1024 ids, 256 KiB to the host", device.get(), lookup(1024, true)},
  };
  if (!setup.quick)
    jobs.push_back({"8192 ids, 2 MiB to the host", device.get(), lookup(8192, true)});
  for (const int steps : {2, 4, 8, 16}) {
    const std::string name = absl::StrCat(steps, " kernels on 1 KiB, ");
    jobs.push_back({name + "launched singly", plain.get(), Adding(256, steps)});
    jobs.push_back({name + "as a graph", graphs.get(), Adding(256, steps)});
    jobs.push_back({name + "as a graph with every node updated", graphs.get(),
                    Adding(256, steps, graphs.get())});
  }
  for (const int steps : {24, 100}) {
    const std::string name = absl::StrCat("a lookup and ", steps, " kernels on its 32 KiB, ");
    jobs.push_back({name + "launched singly", plain.get(), model(plain_w, steps)});
    jobs.push_back({name + "recorded", device.get(), model(w, steps)});
  }
  absl::PrintF("| job, from Submit to its callback | median, us | 99th percentile, us |\n");
  absl::PrintF("|---|--:|--:|\n");
  TD_RETURN_IF_ERROR(PrintLatencies(setup, jobs));

  std::atomic<bool> stop = false;
  const std::jthread load([&] {
    const Tensor x = testing::HostTensor(testing::SeededInts(setup.quick ? 1 << 12 : 1 << 24, 4));
    while (!stop.load()) testing::Start(*device, testing::AddJob(x, 4)).wait();
  });
  const absl::Status status =
      PrintLatencies(setup, {{"8 ids, beside a run of large jobs", device.get(), after_pause}});
  stop.store(true);
  return status;
}

}  // namespace tensord::bench
