#include "bench/serving/load.h"

#include <iostream>

#include "absl/strings/numbers.h"

namespace tensord::bench {

absl::Cord Wire(const google::protobuf::Message& message) {
  absl::Cord wire;
  Expect(message.AppendToString(&wire), "a request that serialises");
  return wire;
}

void AddInput(v1::RunRequest& run, std::string_view dtype, const std::vector<int64_t>& shape,
              std::string_view bytes) {
  v1::Tensor& input = *run.add_inputs();
  input.set_dtype(dtype);
  input.mutable_shape()->Add(shape.begin(), shape.end());
  input.set_data(bytes);
  input.set_chunked(bytes.empty());
}

void SetNumber(v1::RunRequest& run, const std::string& attr, double value) {
  (*run.mutable_attrs())[attr].set_number_value(value);
}

std::vector<absl::Cord> ChunkedRun(const v1::RunRequest& run, std::string_view bytes) {
  v1::RunStreamRequest message;
  *message.add_runs() = run;
  message.set_stop_on_error(true);
  std::vector<absl::Cord> messages = {Wire(message)};
  message.Clear();
  for (size_t offset = 0; offset < bytes.size(); offset += kChunk) {
    message.set_chunk(absl::MakeCordFromExternal(bytes.substr(offset, kChunk), [] {}));
    messages.push_back(Wire(message));
  }
  return messages;
}

v1::RunResponse RunOnStream(Channel& channel, const std::vector<absl::Cord>& messages) {
  const std::unique_ptr<Stream> stream = channel.OpenStream(kRunStream);
  for (const absl::Cord& message : messages) stream->Write(message);
  stream->WritesDone();
  v1::RunResponse result;
  absl::Cord chunks;
  while (const std::optional<absl::Cord> wire = stream->Read()) {
    const auto reply = Parse<v1::RunStreamResponse>(*wire);
    if (!reply.results().empty()) result = reply.results(0);
    chunks.Append(reply.chunk());
  }
  Expect(!result.outputs().empty(), "a result");
  if (result.outputs(0).chunked()) result.mutable_outputs(0)->set_data(chunks);
  return result;
}

std::vector<std::string> Devices(Channel& channel) {
  const auto info = Parse<v1::GetServerInfoResponse>(
      channel.Call("/tensord.v1.TensorService/GetServerInfo", absl::Cord()));
  std::vector<std::string> names;
  for (const auto& device : info.devices()) names.push_back(device.name());
  return names;
}

}  // namespace tensord::bench

int main(int argc, char** argv) {
  using namespace tensord::bench;  // NOLINT(google-build-using-namespace)
  const std::vector<std::string> args(argv + 1, argv + argc);
  double seconds = 0;
  int number = 0;
  try {
    const bool timed = args.size() >= 3 && absl::SimpleAtod(args[2], &seconds) && seconds > 0;
    const bool counted =
        timed && args.size() >= 4 && absl::SimpleAtoi(args[3], &number) && number > 0;
    if (counted && args.size() == 5 && args[0] == "serving") {
      MeasureServing(args[1], args[4], number, seconds);
    } else if (counted && args.size() == 4 && args[0] == "check") {
      CheckUnderLoad(args[1], number, seconds);
    } else if (counted && args.size() == 4 && args[0] == "update") {
      MeasureUpdates(args[1], number, seconds);
    } else if (timed && args.size() == 3 && args[0] == "shared-memory") {
      MeasureSharedMemory(args[1], seconds);
    } else if (timed && args.size() <= 4 && args[0] == "gpu-latency") {
      MeasureGpuLatency(args[1], args.size() == 4 ? args[3] : "", seconds);
    } else if (timed && args.size() == 3 && args[0] == "gpu-throughput") {
      MeasureGpuThroughput(args[1], seconds);
    } else {
      std::cerr << "usage: tensord-load serving SERVER SECONDS_A_ROW SERVER_PID ECHO\n"
                   "       tensord-load shared-memory SERVER SECONDS\n"
                   "       tensord-load check SERVER SECONDS CLIENTS\n"
                   "       tensord-load update SERVER SECONDS_A_ROW TABLE_MIB\n"
                   "       tensord-load gpu-latency SERVER SECONDS [ECHO]\n"
                   "       tensord-load gpu-throughput SERVER SECONDS_A_ROW\n";
      return 2;
    }
  } catch (const std::exception& error) {
    std::cerr << "tensord-load: " << error.what() << '\n';
    return 1;
  }
}
