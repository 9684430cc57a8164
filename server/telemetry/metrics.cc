#include "server/telemetry/metrics.h"

#include <algorithm>
#include <atomic>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/registry.h"
#include "server/telemetry/durations.h"

namespace tensord {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::MetricType;

constexpr size_t kNumCodes = 17;

// A series that appears at its first use. A family gives the same one to all who race to add it.
template <typename Metric, typename Add>
Metric& Lazy(std::atomic<Metric*>& slot, Add add) {
  Metric* metric = slot.load(std::memory_order_acquire);
  if (metric == nullptr) slot.store(metric = &add(), std::memory_order_release);
  return *metric;
}

class Snapshot {
 public:
  template <typename Number>
  void Add(const std::string& name, const std::string& help, Number value,
           std::vector<prometheus::ClientMetric::Label> labels = {}) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
      family = families_.insert(family, {.name = name, .help = help, .type = type});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = std::move(labels);
    metric.gauge.value = metric.counter.value = static_cast<double>(value);
  }

  std::vector<prometheus::MetricFamily> Take() { return std::move(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

class GaugeCollector final : public prometheus::Collectable {
 public:
  explicit GaugeCollector(std::function<Gauges()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const Gauges gauges = read_();
    Snapshot out;
    const auto depth = [&](const std::string& queue, auto runs) {
      out.Add("tensord_queue_depth",
              "Runs that wait for memory, or are queued or running on a device.", runs,
              {{"queue", queue}});
    };
    depth("admission", gauges.waiting_for_memory);
    out.Add("tensord_open_calls", "Calls under way, streams included.", gauges.open_calls);
    out.Add("tensord_resident_tensors", "Tensors kept on the server.", gauges.resident_tensors);
    out.Add("tensord_resident_bytes", "Their size, without replicas.", gauges.resident_bytes);
    out.Add("tensord_shared_memory_bytes", "Clients' regions that are mapped.",
            gauges.shared_memory_bytes);
    out.Add("tensord_durable_entries", "Tensors and programs in --data-dir.",
            gauges.durable.entries);
    out.Add("tensord_durable_bytes", "Their files, without logs.", gauges.durable.bytes);
    out.Add("tensord_durable_damaged", "Those found damaged.", gauges.durable.damaged);
    for (const auto& [state, count] : gauges.models) {
      out.Add("tensord_models", "The versions and files of --model-dir.", count,
              {{"state", state}});
    }
    const Gauges::Batching& batching = gauges.batching;
    out.Add("tensord_batch_waiting_runs", "Runs that wait where they can be joined with others.",
            batching.waiting);
    out.Add("tensord_batches_total", "Executions that served several runs.", batching.batches);
    out.Add("tensord_batched_runs_total", "The runs that they served.", batching.joined_runs);
    out.Add("tensord_batch_fallbacks_total", "Batches whose runs had to run singly after all.",
            batching.failed);
    for (const auto& [name, description, is_gpu, stats] : gauges.devices) {
      const prometheus::ClientMetric::Label device{"device", name};
      depth(name, stats.queue_depth);
      out.Add("tensord_memory_used_bytes", "Memory that tensors and runs hold.",
              stats.memory_used_bytes, {device});
      out.Add("tensord_memory_limit_bytes", "The most that they may hold.", stats.memory_bytes,
              {device});
      out.Add("tensord_device_busy_seconds_total", "Time that the device has spent on runs.",
              absl::ToDoubleSeconds(stats.busy), {device});
      if (!is_gpu) continue;
      for (const auto& [direction, bytes] : {std::pair{"upload", stats.uploaded_bytes},
                                             {"download", stats.downloaded_bytes},
                                             {"peer", stats.peer_bytes}}) {
        out.Add("tensord_device_copied_bytes_total", "Bytes copied to and from a GPU.", bytes,
                {device, {"direction", direction}});
      }
    }
    return out.Take();
  }

 private:
  std::function<Gauges()> read_;
};

class RunTimes final : public prometheus::Collectable {
 public:
  explicit RunTimes(const Metrics::Labels& labels) {
    for (const std::string_view op : labels.ops) ops_.emplace(op, ops_.size());
    for (const std::string_view device : labels.devices) {
      devices_.emplace_back(std::string(device), std::vector<Durations>(ops_.size()));
    }
  }

  void Observe(std::string_view op, std::string_view device, const Timing& timing) {
    OfDevice& of = *std::ranges::find(devices_, device, &OfDevice::name);
    of.compute[ops_.at(op)].Observe(timing.compute);
    of.queue.Observe(timing.queue);
    of.transfer.Observe(timing.transfer);
  }

  // An operator's series appears at its first run.
  std::vector<prometheus::MetricFamily> Collect() const override {
    const auto family = [](const char* name, const char* help) {
      return prometheus::MetricFamily{.name = name, .help = help, .type = MetricType::Histogram};
    };
    auto compute = family("tensord_op_duration_seconds", "A run's time in kernels.");
    auto queue =
        family("tensord_queue_duration_seconds", "A run's wait for memory, a turn and its device.");
    auto transfer =
        family("tensord_transfer_duration_seconds", "A run's time in copies between devices.");
    for (const OfDevice& of : devices_) {
      const prometheus::ClientMetric::Label device{"device", of.name};
      queue.metric.push_back({.label = {device}, .histogram = of.queue.Read()});
      transfer.metric.push_back({.label = {device}, .histogram = of.transfer.Read()});
      for (const auto& [op, number] : ops_) {
        prometheus::ClientMetric::Histogram times = of.compute[number].Read();
        if (times.sample_count == 0) continue;
        compute.metric.push_back({.label = {device, {"op", op}}, .histogram = std::move(times)});
      }
    }
    return {std::move(compute), std::move(queue), std::move(transfer)};
  }

 private:
  struct OfDevice {
    std::string name;
    std::vector<Durations> compute;  // By operator.
    Durations queue;
    Durations transfer;
  };

  absl::flat_hash_map<std::string, size_t> ops_;
  std::deque<OfDevice> devices_;
};

}  // namespace

struct Metrics::State {
  Family<Counter>& Counters(const std::string& name, const std::string& help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Family<Counter>& calls = Counters("tensord_requests_total", "Calls that have ended.");
  Family<Counter>& runs = Counters("tensord_runs_total", "Runs that have ended, on streams too.");
  Counter& received = Counters("tensord_received_bytes_total", "Bytes of messages in.").Add({});
  Counter& sent = Counters("tensord_sent_bytes_total", "Bytes of messages out.").Add({});

  std::vector<std::string> methods;
  std::vector<std::array<std::atomic<Counter*>, kNumCodes>> calls_by_method;
  std::array<std::atomic<Counter*>, kNumCodes> runs_by_code{};
  std::shared_ptr<RunTimes> times;

  std::shared_ptr<GaugeCollector> gauges;
  std::unique_ptr<prometheus::Exposer> exposer;
};

Metrics::Metrics(const Labels& labels) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.methods.assign(labels.methods.begin(), labels.methods.end());
  state.calls_by_method = decltype(state.calls_by_method)(labels.methods.size());
  state.times = std::make_shared<RunTimes>(labels);
}

Metrics::~Metrics() = default;

absl::StatusOr<int> Metrics::Serve(const std::string& address, std::function<Gauges()> gauges) {
  try {
    state_->exposer = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", address, "num_threads", "2", "request_timeout_ms", "5000"});
  } catch (const std::exception&) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot serve metrics on ", address, " (--metrics-listen): it is in use, or ",
                     "is not a HOST:PORT of this machine; \"off\" serves none"));
  }
  state_->gauges = std::make_shared<GaugeCollector>(std::move(gauges));
  state_->exposer->RegisterCollectable(state_->registry);
  state_->exposer->RegisterCollectable(state_->times);
  state_->exposer->RegisterCollectable(state_->gauges);
  return state_->exposer->GetListeningPorts().at(0);
}

void Metrics::StopServing() { state_->exposer.reset(); }

void Metrics::CountCall(size_t method, absl::StatusCode code) {
  Lazy(state_->calls_by_method[method][static_cast<size_t>(code)], [&]() -> Counter& {
    return state_->calls.Add(
        {{"method", state_->methods[method]}, {"code", absl::StatusCodeToString(code)}});
  }).Increment();
}

void Metrics::CountRun(absl::StatusCode code) {
  Lazy(state_->runs_by_code[static_cast<size_t>(code)], [&]() -> Counter& {
    return state_->runs.Add({{"code", absl::StatusCodeToString(code)}});
  }).Increment();
}

void Metrics::TimeRun(std::string_view op, std::string_view device, const Timing& timing) {
  state_->times->Observe(op, device, timing);
}

void Metrics::CountReceived(size_t bytes) {
  state_->received.Increment(static_cast<double>(bytes));
}

void Metrics::CountSent(size_t bytes) { state_->sent.Increment(static_cast<double>(bytes)); }

}  // namespace tensord
