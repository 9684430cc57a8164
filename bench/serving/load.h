// What the commands of tensord-load share.
#ifndef TENSORD_BENCH_SERVING_LOAD_H_
#define TENSORD_BENCH_SERVING_LOAD_H_

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/serving/channel.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord::bench {

// Each prints its findings as Markdown, and throws std::runtime_error on a wrong answer.

// Latency and throughput beside the echo, and the memory of the server whose process is `pid`.
void MeasureServing(const std::string& server, const std::string& echo, int pid, double seconds);
// A large run through shared memory beside the stream, both on the Unix socket of `server`.
void MeasureSharedMemory(const std::string& server, double seconds);
// A tiny run on resident tensors, on each GPU beside the CPU, and beside `echo` unless that is "".
void MeasureGpuLatency(const std::string& server, const std::string& echo, double seconds);
// Large tensors to and from each device, and lookups from many clients.
void MeasureGpuThroughput(const std::string& server, double seconds);
// Many clients at once on every device, with bad ids and cancellations; each answer is checked.
void CheckUnderLoad(const std::string& server, int clients, double seconds);
// Updates of a resident table of that size, and lookups in it meanwhile.
void MeasureUpdates(const std::string& server, int table_mib, double seconds);

inline constexpr const char* kRun = "/tensord.v1.TensorService/Run";
inline constexpr const char* kRunStream = "/tensord.v1.TensorService/RunStream";
inline constexpr size_t kChunk = size_t{1} << 20;

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

inline void Expect(bool holds, std::string_view what) {
  if (!holds) throw std::runtime_error("expected " + std::string(what));
}

template <typename T>
std::string_view Bytes(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

absl::Cord Wire(const google::protobuf::Message& message);

template <typename T>
T Parse(const absl::Cord& wire) {
  T message;
  Expect(message.ParseFromString(wire), "a reply that parses");
  return message;
}

// Adds an input that holds `bytes`, or is chunked if there are none.
void AddInput(v1::RunRequest& run, std::string_view dtype, const std::vector<int64_t>& shape,
              std::string_view bytes);
void SetNumber(v1::RunRequest& run, const std::string& attr, double value);

// The messages of a stream for one run and the bytes of its chunked input, which they borrow.
std::vector<absl::Cord> ChunkedRun(const v1::RunRequest& run, std::string_view bytes);

// Sends such messages on a stream of their own, and gives the result with its first output whole.
v1::RunResponse RunOnStream(Channel& channel, const std::vector<absl::Cord>& messages);

// "cpu", then the GPUs.
std::vector<std::string> Devices(Channel& channel);

}  // namespace tensord::bench

#endif  // TENSORD_BENCH_SERVING_LOAD_H_
