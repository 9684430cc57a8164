// Lookups in resident tables, and large transfers, on every device of a running server.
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

// Both return gigabytes a second.
double Put(Channel& channel, const std::string& name, const std::string& device,
           std::string_view bytes) {
  const double start = Now();
  const std::unique_ptr<Stream> stream = channel.OpenStream("/tensord.v1.TensorService/PutTensor");
  v1::PutTensorRequest message;
  message.set_device(device);
  message.set_idle_seconds(60);
  message.mutable_tensor()->set_name(name);
  message.mutable_tensor()->set_dtype("uint8");
  message.mutable_tensor()->add_shape(std::ssize(bytes));
  message.mutable_tensor()->set_chunked(true);
  for (size_t offset = 0; offset < bytes.size(); offset += kChunk) {
    message.set_chunk(absl::MakeCordFromExternal(bytes.substr(offset, kChunk), [] {}));
    stream->Write(Wire(message));
    message.Clear();
  }
  stream->WritesDone();
  const absl::Cord reply = stream->Read().value_or(absl::Cord());
  Expect(!stream->Read() && Parse<v1::PutTensorResponse>(reply).tensor().device() == device,
         "a tensor on " + device);
  return static_cast<double>(bytes.size()) / (Now() - start) / 1e9;
}

double Get(Channel& channel, const std::string& name, std::string_view expected) {
  const double start = Now();
  const std::unique_ptr<Stream> stream = channel.OpenStream("/tensord.v1.TensorService/GetTensor");
  v1::GetTensorRequest request;
  request.set_name(name);
  stream->Write(Wire(request));
  stream->WritesDone();
  size_t offset = 0;
  while (const std::optional<absl::Cord> wire = stream->Read()) {
    const absl::Cord chunk = Parse<v1::GetTensorResponse>(*wire).chunk();
    Expect(chunk == expected.substr(offset, chunk.size()), "the bytes that were put");
    offset += chunk.size();
  }
  Expect(offset == expected.size(), "all the bytes that were put");
  return static_cast<double>(offset) / (Now() - start) / 1e9;
}

// Calls `once` again and again on each of `clients` connections, and adds up their medians.
double SumOfMedians(const std::string& server, int clients, double seconds,
                    absl::FunctionRef<double(Channel&, int client)> once) {
  const double end = Now() + seconds;
  std::vector<std::future<double>> running(clients);
  for (int client = 0; client < clients; ++client) {
    running[client] = std::async(std::launch::async, [&, client] {
      const std::unique_ptr<Channel> channel = Channel::Open(server);
      std::vector<double> samples;
      while (samples.empty() || Now() < end) samples.push_back(once(*channel, client));
      return Median(samples);
    });
  }
  double sum = 0;
  for (std::future<double>& client : running) sum += client.get();
  return sum;
}

// Each of 8 connections keeps 32 calls in flight, which the server may join.
double LookupsPerSecond(const std::string& server, const std::string& device, int64_t count,
                        int64_t bag, double seconds) {
  return SumOfMedians(server, 8, 0, [&](Channel& channel, int client) {
    std::mt19937_64 random(client);
    std::vector<int64_t> ids(count);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % kRows);
    const std::vector<float> y = LookedUp(ids, bag);
    int64_t calls = 0;
    int64_t right = 0;
    const double start = Now();
    channel.Flood(kRun, Wire(Lookup(device, device, ids, bag)), 32, [&](const absl::Cord& reply) {
      ++calls;
      right += Parse<v1::RunResponse>(reply).outputs(0).data() == Bytes(y) ? 1 : 0;
      return Now() < start + seconds;
    });
    Expect(right == calls, "the right rows for every call");
    return static_cast<double>(calls) / (Now() - start);
  });
}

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

void MeasureGpuLatency(const std::string& server, const std::string& echo, double seconds) {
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
  const std::unique_ptr<Channel> bare = echo.empty() ? nullptr : Channel::Open(echo);
  std::vector<double> echoes;
  for (const double end = Now() + seconds; Now() < end;) {
    // In bursts, since a call finds the server as the one before it left it.
    constexpr int kBurst = 20;
    for (int n = 0; bare != nullptr && n < kBurst; ++n) {
      const double start = Now();
      Expect(bare->Call("/echo.Echo/Unary", requests[0]) == requests[0], "an echo");
      echoes.push_back((Now() - start) * 1e6);
    }
    for (size_t n = 0; n < kBurst * devices.size(); ++n) {
      const size_t i = n / kBurst;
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
  const auto row = [&](std::string_view name, double median) {
    absl::PrintF("| %s | %.1f | %+.1f |\n", name, median, median - Median(samples[0]));
  };
  for (size_t i = 0; i < devices.size(); ++i) row(devices[i], Median(samples[i]));
  if (bare != nullptr) row("a bare gRPC echo", Median(echoes));
}

void MeasureGpuThroughput(const std::string& server, double seconds) {
  const std::unique_ptr<Channel> channel = Channel::Open(server);
  std::vector<std::string> devices = Devices(*channel);
  Expect(devices.size() > 1, "a server with a GPU");
  devices.resize(2);
  absl::PrintF("| what | cpu | %s |\n|---|--:|--:|\n", devices[1]);
  const auto row = [&](const std::string& what, int decimals,
                       absl::FunctionRef<double(const std::string&)> measure) {
    const double on_cpu = measure(devices[0]);
    absl::PrintF("| %s | %.*f | %.*f |\n", what, decimals, on_cpu, decimals, measure(devices[1]));
    (void)std::fflush(stdout);
  };
  std::vector<uint32_t> words(size_t{16} << 20);
  std::ranges::generate(words, std::minstd_rand(1));  // NOLINT(bugprone-random-generator-seed)
  for (const int clients : {1, 4}) {
    const std::string of = absl::StrFormat("` of 64 MiB, %d at a time, GB/s", clients);
    row("`PutTensor" + of, 2, [&](const std::string& device) {
      return SumOfMedians(server, clients, seconds / 2, [&](Channel& own, int client) {
        return Put(own, absl::StrCat(TableName(device), "/", client), device, Bytes(words));
      });
    });
    row("`GetTensor" + of, 2, [&](const std::string& device) {
      return SumOfMedians(server, clients, seconds / 2, [&](Channel& own, int client) {
        return Get(own, absl::StrCat(TableName(device), "/", client), Bytes(words));
      });
    });
  }
  for (const std::string& device : devices) PutTable(*channel, device);
  const auto lookups = [&](const std::string& what, int64_t count, int64_t bag) {
    row(what + ", 256 in flight, calls a second", 0, [&](const std::string& device) {
      LookupsPerSecond(server, device, count, bag, seconds / 4);  // Warms each size of batch up.
      return LookupsPerSecond(server, device, count, bag, seconds / 2);
    });
  };
  lookups("lookups of 16 ids", 16, 1);
  lookups("sums of 32 bags of 128 ids", 4096, 128);
}

}  // namespace tensord::bench
