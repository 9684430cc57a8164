// Lookups in resident tables on every device of a running server.
#include <atomic>
#include <future>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/serving/load.h"

namespace tensord::bench {
namespace {

constexpr int64_t kRows = 8192;
constexpr int64_t kWidth = 64;

// Small whole numbers, so that sums are exact in any order.
float TableElement(int64_t row, int64_t column) {
  return static_cast<float>((row * 31 + column * 7) % 1021);
}

std::string TableName(const std::string& device) { return "tensord-load/" + device; }

void PutTable(Channel& channel, const std::string& device) {
  std::vector<float> table(kRows * kWidth);
  for (int64_t i = 0; i < std::ssize(table); ++i) table[i] = TableElement(i / kWidth, i % kWidth);
  v1::RunRequest run;
  run.set_op("identity");
  run.set_device(device);
  run.add_store_as(TableName(device));
  run.set_idle_seconds(600);
  AddInput(run, "float32", {kRows, kWidth}, "");
  Expect(RunOnStream(channel, ChunkedRun(run, Bytes(table))).device() == device,
         "the named device");
}

// With `bag` of 1 a lookup, else a sum over bags of that many.
v1::RunRequest Lookup(const std::string& home, const std::string& device,
                      const std::vector<int64_t>& ids, int64_t bag) {
  v1::RunRequest run;
  run.set_op(bag == 1 ? "lookup_table" : "embedding_bag");
  run.set_device(device);
  run.add_inputs()->set_ref(TableName(home));
  AddInput(run, "int64", {std::ssize(ids) / bag, bag}, Bytes(ids));
  return run;
}

std::vector<float> LookedUp(const std::vector<int64_t>& ids, int64_t bag) {
  std::vector<float> y(ids.size() / bag * kWidth);
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    for (int64_t j = 0; j < kWidth; ++j) y[i / bag * kWidth + j] += TableElement(ids[i], j);
  }
  return y;
}

struct Tally {
  std::atomic<int64_t> right = 0, refused = 0, cancelled = 0;
};

class Client {
 public:
  Client(const std::string& server, const std::vector<std::string>& devices, int seed, Tally& tally)
      : channel_(Channel::Open(server)), devices_(devices), random_(seed), tally_(tally) {}

  void Step() {
    const std::string device = Below(4) == 0 ? "auto" : AnyDevice();
    const int64_t kind = Below(20);
    if (kind == 0) {
      // Readers go on meanwhile, and the copies on other devices must be made anew.
      PutTable(*channel_, AnyDevice());
    } else if (kind <= 3) {
      Scale(device, /*cancel=*/kind == 1);
    } else {
      Look(device, /*bad=*/kind <= 5);
    }
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  const std::string& AnyDevice() { return devices_[Below(std::ssize(devices_))]; }

  void Accept(const v1::RunResponse& result, const std::string& device,
              const std::vector<float>& y) {
    Expect(device == "auto" || result.device() == device, "a run on " + device);
    Expect(result.outputs(0).data() == Bytes(y), "the right result from " + result.device());
    ++tally_.right;
  }

  void Look(const std::string& device, bool bad) {
    const int64_t bag = Below(2) == 0 ? 1 : 2 + Below(30);
    std::vector<int64_t> ids(bag * (1 + Below(int64_t{1} << Below(10))));
    for (int64_t& id : ids) id = Below(kRows);
    const int64_t at = Below(std::ssize(ids));
    if (bad) ids[at] = kRows + at;
    const absl::Cord request = Wire(Lookup(AnyDevice(), device, ids, bag));
    if (!bad) {
      Accept(Parse<v1::RunResponse>(channel_->Call(kRun, request)), device, LookedUp(ids, bag));
      return;
    }
    const absl::Status status = channel_->TryCall(kRun, request).status();
    const std::string words = absl::StrFormat("ids[%d,%d] is %d,", at / bag, at % bag, ids[at]);
    Expect(absl::IsInvalidArgument(status) && status.message().find(words) != std::string::npos,
           absl::StrFormat("\"%s\" from %s, not %s", words, device, status.ToString()));
    ++tally_.refused;
  }

  void Scale(const std::string& device, bool cancel) {
    std::vector<float> x(1 + Below(int64_t{1} << (10 + Below(12))));
    const int64_t start = Below(1000);
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] = static_cast<float>(start + i % 9973);
    v1::RunRequest run;
    run.set_op("scale");
    run.set_device(device);
    SetNumber(run, "scale", 3);
    AddInput(run, "float32", {std::ssize(x)}, "");
    if (!cancel) {
      const v1::RunResponse result = RunOnStream(*channel_, ChunkedRun(run, Bytes(x)));
      for (float& element : x) element *= 3;
      Accept(result, device, x);
      return;
    }
    const std::vector<absl::Cord> messages = ChunkedRun(run, Bytes(x));
    const std::unique_ptr<Stream> stream = channel_->OpenStream(kRunStream);
    // Copies, since gRPC may still hold a message after the call is cancelled.
    for (int64_t i = 0, count = 1 + Below(std::ssize(messages)); i < count; ++i) {
      stream->Write(absl::Cord(std::string(messages[i])));
    }
    ++tally_.cancelled;
  }

  std::unique_ptr<Channel> channel_;
  const std::vector<std::string>& devices_;
  std::mt19937_64 random_;
  Tally& tally_;
};

}  // namespace

void CheckUnderLoad(const std::string& server, int clients, double seconds) {
  const std::unique_ptr<Channel> channel = Channel::Open(server);
  const std::vector<std::string> devices = Devices(*channel);
  for (const std::string& device : devices) PutTable(*channel, device);
  Tally tally;
  const double end = Now() + seconds;
  std::vector<std::future<void>> running;
  running.reserve(clients);
  for (int seed = 0; seed < clients; ++seed) {
    running.push_back(std::async(std::launch::async, [&, seed] {
      for (Client client(server, devices, seed, tally); Now() < end;) client.Step();
    }));
  }
  for (std::future<void>& client : running) client.get();
  Expect(tally.right > 0, "at least one answer");
  absl::PrintF(
      "%d clients on %d devices for %g s: %d right answers, %d bad ids refused, %d calls "
      "cancelled, none wrong.\n",
      clients, devices.size(), seconds, tally.right.load(), tally.refused.load(),
      tally.cancelled.load());
}

void MeasureGpuLatency(const std::string& server, double seconds) {
  const std::unique_ptr<Channel> channel = Channel::Open(server);
  const std::vector<std::string> devices = Devices(*channel);
  Expect(devices.size() > 1, "a server with a GPU");
  const std::vector<int64_t> ids = {5, 4000, 17, 8191};
  const std::vector<float> y = LookedUp(ids, 1);
  std::vector<absl::Cord> requests;
  for (const std::string& device : devices) {
    PutTable(*channel, device);
    requests.push_back(Wire(Lookup(device, device, ids, 1)));
  }
  std::vector<std::vector<double>> samples(devices.size());
  for (const double end = Now() + seconds; Now() < end;) {
    for (size_t i = 0; i < devices.size(); ++i) {
      const double start = Now();
      const absl::Cord reply = channel->Call(kRun, requests[i]);
      samples[i].push_back((Now() - start) * 1e6);
      Expect(Parse<v1::RunResponse>(reply).outputs(0).data() == Bytes(y), "the right rows");
    }
  }
  absl::PrintF(
      "| `Run` of 4 ids in a resident table, %d calls each | median, µs | beside the CPU, µs |"
      "\n|---|---|---|\n",
      samples[0].size());
  for (size_t i = 0; i < devices.size(); ++i) {
    absl::PrintF("| %s | %.1f | %+.1f |\n", devices[i], Median(samples[i]),
                 Median(samples[i]) - Median(samples[0]));
  }
}

}  // namespace tensord::bench
