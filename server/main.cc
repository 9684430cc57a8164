// Puts the server together, and runs it until a signal or a lost GPU ends it.
#include <pthread.h>

#include <csignal>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/pool.h"
#include "kernels/cuda/backend.h"
#include "kernels/ops/ops.h"
#include "kernels/tensor/host_memory.h"
#include "server/allocator.h"
#include "server/models/folder_server.h"
#include "server/options.h"
#include "server/quantities.h"
#include "server/rpc/programs.h"
#include "server/rpc/regions.h"
#include "server/rpc/rpc_server.h"
#include "server/telemetry/log.h"
#include "server/telemetry/otlp.h"

namespace tensord {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
// How long health says NOT_SERVING after a GPU is lost, so that a prober sees it.
constexpr absl::Duration kDelayAfterLoss = absl::Seconds(1);

sigset_t TakenSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  return signals;
}

struct Gpus {
  std::vector<std::unique_ptr<Accelerator>> owned;
  std::vector<Accelerator*> all;
  std::string why_none;
};

absl::StatusOr<Gpus> OpenGpus(const Options& options, Workers& workers, std::atomic<bool>& lost) {
  if (options.devices.gpus == DeviceChoice::Gpus::kNone) {
    return Gpus{.why_none = "it was started with --devices cpu"};
  }
  auto opened = cuda::OpenDevices({.ordinals = options.devices.ordinals,
                                   .max_memory = options.max_gpu_memory,
                                   .hang_timeout = options.gpu_timeout,
                                   .workers = &workers,
                                   .on_fatal = [&lost](const absl::Status& why) {
                                     Log(LogLevel::kError, why.message());
                                     lost = true;
                                   }});
  if (opened.ok()) {
    Gpus gpus{.owned = *std::move(opened)};
    for (const auto& gpu : gpus.owned) gpus.all.push_back(gpu.get());
    return gpus;
  }
  if (options.devices.gpus == DeviceChoice::Gpus::kRequired) {
    return Within("--devices asks for a GPU", opened.status());
  }
  Log(LogLevel::kInfo, absl::StrCat("no GPU, so serving on the CPU: ", opened.status().message()));
  return Gpus{.why_none = std::string(opened.status().message())};
}

Metrics::Labels MetricLabels(const Registry& registry, const Device& cpu, const Gpus& gpus) {
  Metrics::Labels labels{.ops = {"graph"}, .devices = {cpu.name()}};
  for (const Method& method : Methods()) labels.methods.push_back(method.label);
  for (const Schema* schema : registry.All()) labels.ops.push_back(schema->name());
  for (const Accelerator* gpu : gpus.all) labels.devices.emplace_back(gpu->name());
  return labels;
}

std::vector<std::pair<std::string, size_t>> CountModels(const ModelFolder& folder) {
  // In the order of ModelStatus::State. A stale one serves, but its last reload failed.
  std::vector<std::pair<std::string, size_t>> counts = {
      {"ready", 0}, {"loading", 0}, {"failed", 0}, {"unloaded", 0}, {"stale", 0}};
  for (const ModelStatus& model : folder.List()) {
    const bool stale = model.state == ModelStatus::State::kReady && !model.error.ok();
    ++(stale ? counts.back() : counts[static_cast<size_t>(model.state)]).second;
  }
  return counts;
}

// The main thread's life: periodic chores, then the drain.
class Supervisor {
 public:
  Supervisor(const Options& options, Scheduler& scheduler, RpcServer& server, Access& access,
             FolderServer* models, const std::atomic<bool>& gpu_lost)
      : options_(options),
        scheduler_(scheduler),
        server_(server),
        access_(access),
        models_(models),
        gpu_lost_(gpu_lost) {}

  void Run() {
    while (!gpu_lost_ && !Tick(kTick)) {
    }
    server_.ReportNotServing();
    Log(LogLevel::kInfo, "draining");
    // A second signal cuts each wait short.
    const absl::Time refuse = absl::Now() + (gpu_lost_ ? kDelayAfterLoss : options_.drain_delay);
    while (absl::Now() < refuse && !Tick(std::min(kTick, refuse - absl::Now()))) {
    }
    if (models_ != nullptr) models_->Stop();
    scheduler_.StartDraining();
    const absl::Time give_up = absl::Now() + options_.drain_timeout;
    while (server_.open_calls() != 0 && absl::Now() < give_up && !Tick(absl::Milliseconds(10))) {
    }
    if (const size_t open = server_.open_calls(); open != 0) {
      Log(LogLevel::kWarn, absl::StrCat("cancelling ", open, " calls that are still open"));
    }
  }

 private:
  // Waits, then does the chores. Returns whether a signal to stop came.
  bool Tick(absl::Duration wait) {
    const sigset_t signals = TakenSignals();
    const timespec timeout = absl::ToTimespec(std::max(wait, absl::ZeroDuration()));
    const int signal = sigtimedwait(&signals, nullptr, &timeout);
    if (signal == SIGHUP) {
      Log(LogLevel::kInfo,
          models_ != nullptr ? "reloading --model-dir" : "there is no --model-dir to reload");
      if (models_ != nullptr) models_->ReloadSoon();
      access_.Reload();
    }
    access_.Poll();
    const Scheduler::Parts& parts = scheduler_.parts();
    scheduler_.DropStopped();
    server_.InspectCalls(options_.stall_timeout);
    if (absl::Now() - last_tidied_ >= absl::Seconds(1)) {
      parts.store.Expire();
      TrimAllocator();
      parts.placement.cpu().device->Trim();
      for (Accelerator* gpu : parts.placement.gpus()) gpu->Trim();
      last_tidied_ = absl::Now();
    }
    return signal > 0 && signal != SIGHUP;
  }

  const Options& options_;
  Scheduler& scheduler_;
  RpcServer& server_;
  Access& access_;
  FolderServer* const models_;  // Null without --model-dir.
  const std::atomic<bool>& gpu_lost_;
  absl::Time last_tidied_ = absl::Now();
};

absl::Status Serve(const Options& options) {
  TD_ASSIGN_OR_RETURN(const std::unique_ptr<Access> access,
                      Access::Open(options.access, options.listen));
  TD_ASSIGN_OR_RETURN(const std::unique_ptr<Regions> regions,
                      Regions::Open(options.shared_memory, options.max_shared_memory));
  const std::unique_ptr<Workers> workers =
      cpu::StartWorkers(static_cast<int>(options.threads), options.time_slice);
  Usage usage;
  // Buffers give their bytes back to it, so it outlives all that may hold one.
  Admission admission(options.max_memory, options.max_queue_wait, *workers,
                      {.max_resident = options.max_resident_memory,
                       .max_queued = options.max_receive_memory / 2,
                       .usage = &usage});
  const std::unique_ptr<Device> cpu = cpu::OpenDevice(*workers);
  std::atomic<bool> gpu_lost = false;
  TD_ASSIGN_OR_RETURN(const Gpus gpus, OpenGpus(options, *workers, gpu_lost));

  const Registry registry = AllOps();
  PlanCache plans(registry, {.max_nodes = static_cast<int64_t>(options.max_nodes),
                             .max_outputs = static_cast<int64_t>(options.max_outputs),
                             .max_iterations = static_cast<int64_t>(options.max_iterations),
                             .optimize = options.optimize,
                             .evaluator = cpu::Evaluate,
                             .host_only = gpus.all.empty()});
  Store store(options.max_tensors, &usage);
  Programs programs(options.max_programs, &usage);
  Placement placement(*cpu, workers->size(), gpus.all, gpus.why_none);
  Scheduler scheduler({*workers, plans, store, admission, placement},
                      {.max_requests = options.max_requests,
                       .max_rank = options.max_rank,
                       .max_nesting = options.max_nesting,
                       .max_name_size = options.max_name_size,
                       .max_run_time = options.max_run_time,
                       .max_backlog = options.max_backlog});
  FairCount streams(options.max_streams);
  FairCount swollen(options.max_receive_memory / 2);
  Metrics metrics(MetricLabels(registry, *cpu, gpus));
  std::unique_ptr<DataDir> data;
  if (!options.data_dir.empty()) {
    TD_ASSIGN_OR_RETURN(data, DataDir::Open({options.data_dir, options.max_data_size}, scheduler,
                                            programs, BuildStoredProgram));
  }
  std::unique_ptr<FolderServer> models;
  if (!options.model_dir.empty()) {
    TD_ASSIGN_OR_RETURN(
        models, FolderServer::Open(options.model_dir, access->folder_space(), scheduler, programs));
  }
  Service service{.scheduler = scheduler,
                  .programs = programs,
                  .metrics = metrics,
                  .limits = {options.max_message_size, options.max_values_size,
                             options.max_receive_memory, options.min_transfer_rate},
                  .streams = streams,
                  .swollen = swollen,
                  .regions = *regions,
                  .models = models.get(),
                  .data = data.get(),
                  .slow_request = options.slow_request,
                  .kernel_tables = {&cpu->kernels()},
                  .limits_by_flag = options.Limits(),
                  .version = TENSORD_VERSION,
                  .instance = absl::StrFormat("%016x", absl::Uniform<uint64_t>(absl::BitGen()))};
  std::unique_ptr<Tracer> tracer;
  if (!options.otlp_endpoint.empty()) {
    tracer = OpenOtlpTracer(
        {options.otlp_endpoint, options.trace_ratio, service.version, service.instance});
    service.tracer = tracer.get();
  }
  if (cuda::Kernels() != nullptr) service.kernel_tables.push_back(cuda::Kernels());
  for (const Gauges::OfDevice& device : ReadGauges(scheduler.parts()).devices) {
    Log(LogLevel::kInfo, absl::StrCat(device.name, ": ", device.description, "; up to ",
                                      FormatBytes(device.stats.memory_bytes), " of memory"));
  }

  TD_ASSIGN_OR_RETURN(const std::unique_ptr<RpcServer> server,
                      RpcServer::Start(service, options.listen, *access, options.transport));
  const absl::Cleanup stop_metrics = [&] { metrics.StopServing(); };
  if (const std::string& address = options.metrics_listen; !address.empty()) {
    TD_ASSIGN_OR_RETURN(const int port, metrics.Serve(address, [&] {
      Gauges gauges = ReadGauges(scheduler.parts());
      const auto [waiting, batches, joined_runs, failed] = scheduler.batch_counts();
      gauges.batching = {waiting, batches, joined_runs, failed};
      gauges.open_calls = server->open_calls();
      gauges.shared_memory_bytes = regions->mapped_bytes();
      if (models != nullptr) gauges.models = CountModels(*models);
      if (data != nullptr) {
        const auto [bytes, entries, damaged] = data->totals();
        gauges.durable = {bytes, entries, damaged};
      }
      return gauges;
    }));
    Log(LogLevel::kInfo,
        absl::StrCat("serving metrics on ", address.substr(0, address.rfind(':') + 1), port));
  }
  Log(LogLevel::kInfo, absl::StrCat("listening on ", server->address()));

  if (models != nullptr) {
    models->Start([&server, first = true]() mutable {
      if (std::exchange(first, false)) {
        server->ReportServing();
        Log(LogLevel::kInfo, "ready");
      }
      TrimHostMemory(absl::ZeroDuration());
      PurgeAllocator();
    });
  }
  Supervisor(options, scheduler, *server, *access, models.get(), gpu_lost).Run();
  if (data != nullptr) data->FoldAll(options.drain_timeout);
  return gpu_lost ? absl::InternalError("stopped, because a GPU was lost") : absl::OkStatus();
}

}  // namespace
}  // namespace tensord

int main(int argc, char** argv) {
  tensord::RaiseOpenFileLimit();
  const auto parsed = tensord::ParseOptions(argc, argv, tensord::cpu::AvailableThreads());
  const auto* options = std::get_if<tensord::Options>(&parsed);
  if (options == nullptr) return *std::get_if<int>(&parsed);

  // Near --max-receive-memory gRPC would refuse all new connections and calls, those of health too,
  // until well after whoever filled it has let go. With these out of reach, it only makes room.
  for (const char* setting : {"GRPC_EXPERIMENTAL_TARGET_MEMORY_PRESSURE",
                              "GRPC_EXPERIMENTAL_MEMORY_PRESSURE_THRESHOLD"}) {
    setenv(setting, "2", /*overwrite=*/0);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }

  // Before any thread starts, so that all inherit it and only the supervisor takes the signals.
  const sigset_t signals = tensord::TakenSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);  // A file that passes its limit is then a full disk.

  tensord::StartLogging(options->log_level, options->log_json);
  const absl::Status status = tensord::Serve(*options);
  tensord::Log(status.ok() ? tensord::LogLevel::kInfo : tensord::LogLevel::kError,
               status.ok() ? "stopped" : status.message());
  tensord::StopLogging();
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
