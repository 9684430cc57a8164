// The server beside a bare echo, and shared memory beside its stream, through one client.
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <semaphore>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "bench/serving/load.h"
#include "bench/serving/rounds.h"

namespace tensord::bench {
namespace {

constexpr int kRunsPerMessage = 64;
constexpr double kMiB = 1 << 20;

// One side of the comparison. Both get the same requests; `expected` is what a reply must hold.
struct Side {
  std::unique_ptr<Channel> channel;
  const char* unary;
  const char* stream;
  std::string expected;
  bool is_echo;
};

v1::RunRequest Halve(const std::vector<float>& x, bool chunked) {
  v1::RunRequest run;
  run.set_op("scale");
  SetNumber(run, "scale", 0.5);
  AddInput(run, "float32", {std::ssize(x)}, chunked ? "" : Bytes(x));
  return run;
}

// 64 MiB.
std::vector<float> Large(float factor) {
  std::vector<float> x(size_t{16} << 20);
  for (size_t i = 0; i < x.size(); ++i) x[i] = factor * static_cast<float>(i % 100003);
  return x;
}

int CountIn(absl::Cord reply, std::string_view expected) {
  const std::string_view flat = reply.Flatten();
  int count = 0;
  for (size_t at = flat.find(expected); at != std::string::npos; at = flat.find(expected, at + 1)) {
    ++count;
  }
  return count;
}

double MedianLatencyUs(Side& side, const absl::Cord& request, double seconds) {
  std::vector<double> samples;
  for (const double end = Now() + seconds; Now() < end;) {
    const double start = Now();
    absl::Cord reply = side.channel->Call(side.unary, request);
    samples.push_back((Now() - start) * 1e6);
    Expect(CountIn(std::move(reply), side.expected) == 1, "the right tiny result");
  }
  return Median(samples);
}

double CallsPerSecond(Side& side, const absl::Cord& request, double seconds) {
  const double start = Now();
  int calls = 0;
  int right = 0;
  side.channel->Flood(side.unary, request, 64, [&](absl::Cord reply) {
    ++calls;
    right += CountIn(std::move(reply), side.expected);
    return Now() < start + seconds;
  });
  Expect(right == calls, "the right result for every call");
  return calls / (Now() - start);
}

// Sends `batch` again and again for `seconds`, with at most `window` batches unanswered.
// `answered` says how many units a reply holds, of which a batch gives `units`. Returns units a
// second.
double Pump(Side& side, const std::vector<absl::Cord>& batch, int64_t units, int window,
            double seconds, const std::function<int64_t(absl::Cord)>& answered) {
  const std::unique_ptr<Stream> stream = side.channel->OpenStream(side.stream);
  std::counting_semaphore<> room(window);
  const double start = Now();
  int64_t sent = 0;
  int64_t received = 0;
  {
    const std::jthread writer([&] {
      bool open = true;
      for (room.acquire(); open && (sent == 0 || Now() < start + seconds); room.acquire()) {
        for (const absl::Cord& message : batch) open = open && stream->Write(message);
        sent += units;
      }
      stream->WritesDone();
    });
    const absl::Cleanup stop_writer = [&] {
      stream->Cancel();
      room.release(2);
    };
    while (std::optional<absl::Cord> reply = stream->Read()) {
      const int64_t before = received / units;
      received += answered(*std::move(reply));
      room.release(received / units - before);
    }
  }
  Expect(received == sent, "a right answer to everything that was sent");
  return static_cast<double>(received) / (Now() - start);
}

// The echo gets one run to a message, and the server `kRunsPerMessage`.
double StreamedPerSecond(Side& side, const v1::RunRequest& run, double seconds) {
  v1::RunStreamRequest message;
  const int runs = side.is_echo ? 1 : kRunsPerMessage;
  for (int i = 0; i < runs; ++i) *message.add_runs() = run;
  return Pump(side, {Wire(message)}, runs, 64, seconds,
              [&](absl::Cord reply) { return CountIn(std::move(reply), side.expected); });
}

// While timing, each chunk's last element is checked; the whole result is checked beforehand.
double GigabytesPerSecond(Side& side, const std::vector<float>& x, int window, double seconds) {
  const std::vector<absl::Cord> batch = ChunkedRun(Halve(x, /*chunked=*/true), Bytes(x));
  size_t next = 0;
  return 1e-9 *
         Pump(side, batch, std::ssize(Bytes(x)), window, seconds, [&](const absl::Cord& reply) {
           if (reply.size() < kChunk) return int64_t{0};
           next = next % x.size() + kChunk / sizeof(float);
           const std::vector<float> last = {x[next - 1] * (side.is_echo ? 1 : 0.5F)};
           return reply.EndsWith(Bytes(last)) ? int64_t{kChunk} : 0;
         });
}

double StatusMiB(int pid, const std::string& field) {
  std::ifstream status(absl::StrFormat("/proc/%d/status", pid));
  for (std::string word; status >> word;) {
    if (double kib = 0; word == field && status >> kib) return kib / 1024;
  }
  throw std::runtime_error("the server's process has no " + field);
}

// Runs first, while the server has served nothing and keeps no buffers.
void MeasureMemory(Channel& server, int pid) {
  Devices(server);
  const double idle = StatusMiB(pid, "VmRSS:");
  const std::vector<int32_t> x(size_t{64} << 20, 3);
  v1::RunRequest run;
  run.set_op("cast");
  (*run.mutable_attrs())["to"].set_string_value("float32");
  AddInput(run, "int32", {std::ssize(x)}, "");
  Expect(RunOnStream(server, ChunkedRun(run, Bytes(x))).outputs(0).data() ==
             Bytes(std::vector<float>(x.size(), 3)),
         "the right cast");
  const double held = 2 * static_cast<double>(Bytes(x).size()) / kMiB;
  const double growth = StatusMiB(pid, "VmHWM:") - idle;
  absl::PrintF("| idle: resident memory | %.1f MiB | | |\n", idle);
  absl::PrintF(
      "| `cast` of 256 MiB on a stream: peak growth, beside input plus output | %.0f MiB | "
      "%.0f MiB | %.2f |\n",
      growth, held, growth / held);
}

}  // namespace

void MeasureServing(const std::string& server, const std::string& echo, int pid, double seconds) {
  const std::vector<float> tiny = {1, 2, 3, 4};
  const v1::RunRequest run = Halve(tiny, /*chunked=*/false);
  const absl::Cord request = Wire(run);
  Side ours{Channel::Open(server), kRun, kRunStream,
            std::string(Bytes(std::vector<float>{0.5, 1, 1.5, 2})), false};
  Side theirs{Channel::Open(echo), "/echo.Echo/Unary", "/echo.Echo/Stream",
              std::string(Bytes(tiny)), true};
  absl::PrintF("| what | tensord | beside | ratio (range of %d rounds) |\n|---|---|---|---|\n",
               kRounds);
  MeasureMemory(*ours.channel, pid);

  const std::vector<float> large = Large(1);
  Expect(
      RunOnStream(*ours.channel, ChunkedRun(Halve(large, true), Bytes(large))).outputs(0).data() ==
          Bytes(Large(0.5)),
      "the right large result");

  const auto row = [&](const Row& row, const auto& measure) {
    Compare(row, seconds, std::bind_front(measure, std::ref(ours)),
            std::bind_front(measure, std::ref(theirs)));
  };
  row({"tiny `Run`: median latency, µs", "tiny run latency", 1, /*is_time=*/true},
      [&](Side& side, double time) { return MedianLatencyUs(side, request, time); });
  row({"tiny `Run`: calls a second at 64 in flight", "tiny runs a second"},
      [&](Side& side, double time) { return CallsPerSecond(side, request, time); });
  row({"tiny runs a second, 64 to a message, beside the echo's messages", "streamed tiny runs"},
      [&](Side& side, double time) { return StreamedPerSecond(side, run, time); });
  row({"64 MiB through `scale`, runs back to back, GB/s", "64 MiB stream", 2},
      [&](Side& side, double time) { return GigabytesPerSecond(side, large, 3, time); });
  row({"64 MiB through `scale`, one run at a time, GB/s", "64 MiB stream", 2},
      [&](Side& side, double time) { return GigabytesPerSecond(side, large, 1, time); });

  std::this_thread::sleep_for(std::chrono::seconds(5));
  absl::PrintF("| idle, 5 s after all this: resident memory | %.1f MiB | | |\n",
               StatusMiB(pid, "VmRSS:"));
}

void MeasureSharedMemory(const std::string& server, double seconds) {
  Side side{Channel::Open(server), kRun, kRunStream, "", false};
  const std::vector<float> x = Large(1);
  const size_t bytes = Bytes(x).size();
  const auto info = Parse<v1::GetServerInfoResponse>(
      side.channel->Call("/tensord.v1.TensorService/GetServerInfo", absl::Cord()));
  std::string path = info.shared_memory() + "/tensord-load-XXXXXX";
  const int file = mkstemp(path.data());
  Expect(file >= 0, "a file in the server's --shared-memory");
  const absl::Cleanup remove = [&] { unlink(path.c_str()); };
  Expect(ftruncate(file, static_cast<off_t>(2 * bytes)) == 0, "room for the file");
  void* memory = mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  Expect(memory != MAP_FAILED && close(file) == 0, "the file to be mapped");
  float* const y = std::ranges::copy(x, static_cast<float*>(memory)).out;

  const auto lease = side.channel->OpenStream("/tensord.v1.TensorService/ShareMemory");
  v1::ShareMemoryRequest share;
  share.set_file(path.substr(path.rfind('/') + 1));
  lease->Write(Wire(share));
  const auto shared = Parse<v1::ShareMemoryResponse>(lease->Read().value_or(absl::Cord()));
  v1::RunRequest run = Halve(x, /*chunked=*/true);
  run.mutable_inputs(0)->clear_chunked();
  run.mutable_inputs(0)->mutable_shared()->set_region(shared.region());
  v1::SharedBytes& room = *run.add_shared_outputs();
  room.set_region(shared.region());
  room.set_offset(bytes);
  room.set_size_bytes(bytes);
  const absl::Cord request = Wire(run);
  side.channel->Call(kRun, request);
  Expect(std::ranges::equal(absl::MakeSpan(y, x.size()), Large(0.5)), "the right shared result");

  // As on the stream, the last element of each MiB is checked.
  const auto through_memory = [&](double time) {
    constexpr size_t kStep = kChunk / sizeof(float);
    const double start = Now();
    double done = 0;
    for (; Now() < start + time; done += static_cast<double>(bytes)) {
      side.channel->Call(kRun, request);
      for (size_t i = kStep - 1; i < x.size(); i += kStep) {
        Expect(std::exchange(y[i], -1) == x[i] / 2, "the right shared result");
      }
    }
    return 1e-9 * done / (Now() - start);
  };
  Compare({"64 MiB through `scale` in shared memory, beside a stream on the same Unix socket, GB/s",
           "shared memory", 2},
          seconds, through_memory,
          [&](double time) { return GigabytesPerSecond(side, x, 3, time); });
}

}  // namespace tensord::bench
