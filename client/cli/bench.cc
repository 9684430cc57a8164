// The command bench: a thread for each call under way, through the same library as any client.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <numeric>
#include <system_error>
#include <thread>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/request.h"
#include "client/cli/results.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct Load {
  int64_t concurrency = 1;
  int64_t requests = 0;  // Zero: as many as start within `duration`.
  Clock::duration duration = {};
  int64_t rate = 0;  // Zero: each call starts when its thread's last one ends.
};

struct Tally {
  std::vector<float> latencies_ms;  // Of the calls that succeeded.
  std::map<Code, int64_t> failures;
  Status first_failure;
  double compute_ms = 0;
  double seconds = 0;
};

// Files are read once, so that the disk is not what is measured.
Status HoldInMemory(Input& input) {
  const auto* source = std::get_if<std::shared_ptr<Source>>(&input.data);
  if (source == nullptr) return {};
  TensorType type = (*source)->type();
  TD_ASSIGN_OR_RETURN(const size_t size, ByteSize(type));
  const auto bytes = std::make_shared<std::vector<std::byte>>(size);
  constexpr size_t kPiece = size_t{1} << 20;
  for (size_t done = 0; done < size; done += kPiece) {
    TD_TRY((*source)->Read(std::span(*bytes).subspan(done, std::min(kPiece, size - done))));
  }
  input.data = Tensor(std::move(type), *bytes, bytes);
  return {};
}

class Generator {
 public:
  Generator(const RunRequest& request, const Load& load) : request_(request), load_(load) {}

  Result<Tally> Go(const std::vector<Client>& clients) {
    std::vector<Tally> tallies(load_.concurrency);
    {
      std::vector<std::jthread> threads;
      try {
        for (size_t i = 0; i < tallies.size(); ++i) {
          threads.emplace_back([&, i] { Work(clients[i % clients.size()], tallies[i]); });
        }
      } catch (const std::system_error& error) {
        stopped_ = true;
        Release();
        return Status{Code::kResourceExhausted,
                      absl::StrCat("cannot start ", tallies.size(), " threads: ", error.what())};
      }
      Release();
    }
    Tally total{.seconds = std::chrono::duration<double>(Clock::now() - start_).count()};
    for (const Tally& tally : tallies) {
      total.latencies_ms.insert(total.latencies_ms.end(), tally.latencies_ms.begin(),
                                tally.latencies_ms.end());
      for (const auto& [code, count] : tally.failures) total.failures[code] += count;
      if (total.first_failure.ok()) total.first_failure = tally.first_failure;
      total.compute_ms += tally.compute_ms;
    }
    std::ranges::sort(total.latencies_ms);
    return total;
  }

 private:
  void Release() {
    start_ = Clock::now();
    started_ = true;
    started_.notify_all();
  }

  void Work(const Client& client, Tally& tally) {
    started_.wait(false);
    Discard discard;
    while (!stopped_) {
      const int64_t number = next_++;
      // At a fixed rate a call counts from when it was due, or a stall would hide its own victims.
      const Clock::time_point due =
          load_.rate == 0 ? Clock::now()
                          : start_ + std::chrono::duration_cast<Clock::duration>(
                                         std::chrono::duration<double>(1.0 * number / load_.rate));
      if (load_.requests != 0
              ? number >= load_.requests
              : number != 0 && std::max(due, Clock::now()) - start_ >= load_.duration) {
        return;
      }
      std::this_thread::sleep_until(due);
      const Result<RunResult> result = client.Run(request_, discard);
      if (result.ok()) {
        tally.latencies_ms.push_back(
            std::chrono::duration<float, std::milli>(Clock::now() - due).count());
        tally.compute_ms += result->timing.compute_us / 1000;
        continue;
      }
      ++tally.failures[result.status().code];
      if (tally.first_failure.ok()) tally.first_failure = result.status();
      if (result.status().reason == kNotConnected) stopped_ = true;
    }
  }

  const RunRequest& request_;
  const Load load_;
  Clock::time_point start_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<int64_t> next_ = 0;
};

// A percentile is the least latency that this share of the calls did not pass.
std::vector<std::pair<std::string, double>> Statistics(const std::vector<float>& sorted) {
  if (sorted.empty()) return {};
  const auto at = [&](size_t per_mille) {
    return sorted[(sorted.size() * per_mille + 999) / 1000 - 1];
  };
  return {{"min", sorted.front()},
          {"mean", std::accumulate(sorted.begin(), sorted.end(), 0.0) / sorted.size()},
          {"p50", at(500)},
          {"p90", at(900)},
          {"p99", at(990)},
          {"p99.9", at(999)},
          {"max", sorted.back()}};
}

void Report(const Tally& tally, const Load& load, bool json) {
  const size_t succeeded = tally.latencies_ms.size();
  const double compute_ms = tally.compute_ms / std::max<size_t>(succeeded, 1);
  const auto number = [](double x) { return absl::StrFormat("%.3f", x); };
  JsonFields latencies;
  JsonFields failures;
  failures.reserve(tally.failures.size());
  for (const auto& [name, ms] : Statistics(tally.latencies_ms))
    latencies.emplace_back(name, number(ms));
  for (const auto& [code, count] : tally.failures)
    failures.emplace_back(CodeName(code), Json(count));
  if (json) {
    return PrintJson(JsonObject({{"succeeded", Json(succeeded)},
                                 {"failed", JsonObject(failures)},
                                 {"concurrency", Json(load.concurrency)},
                                 {"seconds", Json(tally.seconds)},
                                 {"per_second", number(succeeded / tally.seconds)},
                                 {"latency_ms", JsonObject(latencies)},
                                 {"mean_compute_ms", number(compute_ms)}}));
  }
  PrintLine(absl::StrFormat("%d calls in %.2f s, %d at a time: %.1f a second", succeeded,
                            tally.seconds, load.concurrency, succeeded / tally.seconds));
  for (const auto& [code, count] : failures) PrintLine(count, " more failed with ", code);
  if (succeeded == 0) return;
  Table table = {{"latency"}, {"ms"}};
  for (const auto& [name, ms] : latencies) {
    table[0].push_back(name);
    table[1].push_back(ms);
  }
  PrintTable(table);
  PrintLine("the server computed for ", number(compute_ms), " ms a call");
}

}  // namespace

Status BenchCommand(Arguments& arguments) {
  if (arguments.Has("requests") && arguments.Has("duration")) {
    return Usage("give either --requests or --duration");
  }
  Load load;
  TD_ASSIGN_OR_RETURN(load.concurrency, arguments.Integer("concurrency", 1, 1, 4096));
  TD_ASSIGN_OR_RETURN(load.requests, arguments.Integer("requests", 0, 1, 1'000'000'000));
  TD_ASSIGN_OR_RETURN(load.rate, arguments.Integer("rate", 0, 1, 100'000'000));
  TD_ASSIGN_OR_RETURN(load.duration, arguments.Time("duration", std::chrono::seconds(5)));
  TD_ASSIGN_OR_RETURN(const Clock::duration warmup, arguments.Time("warmup", {}));
  TD_ASSIGN_OR_RETURN(const int64_t connections,
                      arguments.Integer("connections", 1, 1, load.concurrency));
  TD_ASSIGN_OR_RETURN(ConnectOptions options, ReadConnectOptions(arguments));
  // A retry would turn a refusal into a slow success.
  if (!arguments.Has("retries")) options.retries = 0;
  std::vector<Client> clients;
  for (int64_t i = 0; i < connections; ++i) {
    TD_ASSIGN_OR_RETURN(Client client, Connect(options));
    clients.push_back(std::move(client));
  }
  TD_TRY(YieldFlagsToOperator(arguments, clients[0]));
  TD_ASSIGN_OR_RETURN(RunRequest request, ReadRequest(arguments));
  for (Input& input : request.inputs) TD_TRY(HoldInMemory(input));

  // Opens the connections and compiles the plan, and finds a request that can never work.
  Discard discard;
  for (const Client& client : clients) TD_TRY(client.Run(request, discard).status());
  if (warmup != Clock::duration::zero()) {
    const Load warming{.concurrency = load.concurrency, .duration = warmup, .rate = load.rate};
    TD_TRY(Generator(request, warming).Go(clients).status());
  }
  TD_ASSIGN_OR_RETURN(const Tally tally, Generator(request, load).Go(clients));
  Report(tally, load, arguments.Has("json"));
  return Within("a call failed", tally.first_failure);
}

}  // namespace tensord::client::cli
