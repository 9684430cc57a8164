#include "tensord/client.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cpp/call.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "client/cpp/resolve.h"
#include "client/cpp/transfer.h"
#include "google/protobuf/empty.pb.h"
#include "google/protobuf/wrappers.pb.h"

namespace tensord::client {
namespace {

constexpr size_t kLongestKey = 256;

std::optional<std::string> Variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string AddressOrDefault(const std::string& address) {
  return address.empty() ? Variable("TENSORD_ADDRESS").value_or("localhost:50051") : address;
}

// gRPC would take a missing port for 443, and a URL for the name of a host.
Status CheckAddress(std::string_view address) {
  if (address.starts_with("unix:") && address != "unix:") return {};
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon != 0 && colon != std::string_view::npos && !address.starts_with("http://") &&
      !address.starts_with("https://") && absl::SimpleAtoi(address.substr(colon + 1), &port) &&
      port > 0 && port <= UINT16_MAX && std::ranges::all_of(address, absl::ascii_isgraph)) {
    return {};
  }
  return Invalid("the address is ", Quote(address), ", but must be HOST:PORT or unix:PATH");
}

Status CheckTls(const TlsOptions& tls) {
  if (tls.certificate.empty() != tls.key.empty()) {
    return Invalid("a TLS client certificate and its key must be given together");
  }
  for (const auto& [what, pem, mark] :
       {std::tuple("authority", &tls.ca, "CERTIFICATE-----"),
        std::tuple("certificate", &tls.certificate, "CERTIFICATE-----"),
        std::tuple("key", &tls.key, "PRIVATE KEY-----")}) {
    if (pem->empty() || absl::StrContains(*pem, mark)) continue;
    return Invalid("the TLS ", what, " is not PEM text with a line that ends in ", mark);
  }
  return {};
}

Result<RunResult> RunInto(const Channel& channel, const RunRequest& request, Sink* sink,
                          const CallOptions& options) {
  const bool changes =
      request.explain != Explain::kPlan &&
      (!request.release.empty() || !std::ranges::all_of(request.store_as, &std::string::empty));
  // A result's size is not known beforehand, and only a stream can return any.
  Call call(channel, "RunStream", changes ? Effect::kChanges : Effect::kReads, options);
  v1::RunStreamRequest first;
  first.set_stop_on_error(true);
  Upload upload;
  TD_TRY(WriteRun(request, upload, *first.add_runs()));
  Download download(sink);
  RunResult result;
  const auto attempt = [&]() -> Status {
    call.SpreadIfPossible(first.runs(0));
    v1::RunStreamRequest later;
    TD_TRY(upload.Send(call, first, [&](const absl::Cord& chunk) -> const Call::Message& {
      later.set_chunk(chunk);
      return later;
    }));
    v1::RunStreamResponse head;
    TD_TRY(call.Receive(head));
    if (head.results_size() != 1) return BadReply("it has ", head.results_size(), " results");
    const v1::RunResponse& response = head.results(0);
    if (response.has_error()) return ReadError(response.error());
    std::vector<const v1::Tensor*> tensors;
    for (const v1::Tensor& tensor : response.outputs()) tensors.push_back(&tensor);
    result = ReadRunResult(response);
    TD_ASSIGN_OR_RETURN(result.outputs, download.Receive(call, tensors, head.chunk(), [&] {
      v1::RunStreamResponse message;
      Status status = call.Receive(message);
      return status.ok() ? Result<absl::Cord>(message.chunk()) : std::move(status);
    }));
    return call.Finish();
  };
  TD_TRY(call.Attempt(attempt, [&] { return download.untouched() && upload.Rewind(); }));
  if (changes) {
    channel.routing().Removed(Kind::kTensor, request.release);
    std::vector<Name> stored;
    for (const std::string& name : request.store_as) {
      if (!name.empty() && !name.starts_with("tmp/")) stored.emplace_back(Kind::kTensor, name);
    }
    call.NoteStored(stored, /*expires=*/request.idle_seconds != 0);
  }
  return result;
}

Result<Tensor> GetInto(const Channel& channel, const std::string& name, Sink* sink,
                       const CallOptions& options) {
  Call call(channel, "GetTensor", Effect::kReads, options);
  v1::GetTensorRequest request;
  request.set_name(name);
  Download download(sink);
  std::vector<Output> outputs;
  const auto attempt = [&]() -> Status {
    call.Send(request, /*last=*/true);
    v1::GetTensorResponse head;
    TD_TRY(call.Receive(head));
    head.mutable_tensor()->clear_ref();
    const v1::Tensor* const tensor = &head.tensor();
    TD_ASSIGN_OR_RETURN(outputs, download.Receive(call, {&tensor, 1}, head.chunk(), [&] {
      v1::GetTensorResponse message;
      Status status = call.Receive(message);
      return status.ok() ? Result<absl::Cord>(message.chunk()) : std::move(status);
    }));
    return call.Finish();
  };
  TD_TRY(call.Attempt(attempt, [&] { return download.untouched(); }));
  return outputs[0].tensor;
}

v1::LoadProgramRequest LoadRequest(const std::string& name, const LoadOptions& options) {
  v1::LoadProgramRequest request;
  request.set_name(name);
  request.set_device(options.device);
  request.set_durable(options.durable);
  request.set_max_batch(options.max_batch);
  request.set_precision(options.precision);
  request.mutable_weights()->insert(options.weights.begin(), options.weights.end());
  return request;
}

Status CannotRead(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return {Code::kInvalidArgument, absl::StrCat(path, ": ", cause), std::string(kFileError), path};
}

std::vector<ModelStatus> ReadModels(
    const google::protobuf::RepeatedPtrField<v1::ModelStatus>& messages) {
  std::vector<ModelStatus> models;
  for (const v1::ModelStatus& message : messages) models.push_back(ReadModel(message));
  return models;
}

}  // namespace

Result<Client> Client::Connect(ConnectOptions options) {
  options.address = AddressOrDefault(options.address);
  TD_TRY(CheckAddress(options.address));
  if (!options.routing_key) options.routing_key = Variable("TENSORD_ROUTING_KEY");
  if (const std::string key = options.routing_key.value_or("");
      key.size() > kLongestKey || !std::ranges::all_of(key, absl::ascii_isgraph)) {
    return Invalid("the routing key may hold up to ", kLongestKey,
                   " printable ASCII characters, and no spaces");
  }
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return Invalid("the token may hold only printable ASCII characters, and no spaces");
  }
  if (options.timeout.count() < 0 || options.connect_timeout.count() < 0 || options.retries < 0) {
    return Invalid("timeouts and the number of retries cannot be negative");
  }
  if (options.tls) TD_TRY(CheckTls(*options.tls));
  return Client(Channel::Open(std::move(options)));
}

Result<std::vector<Client>> Client::ConnectReplicas(ConnectOptions options) {
  options.routing_key = "";
  std::vector<std::string> hosts = absl::StrSplit(AddressOrDefault(options.address), ',');
  for (std::string& host : hosts) {
    absl::StripAsciiWhitespace(&host);
    TD_TRY(CheckAddress(host));
  }
  std::vector<Client> replicas;
  for (const std::string& host : hosts) {
    ConnectOptions own = options;
    std::vector<std::string> addresses = {host};
    if (!host.starts_with("unix:")) {
      TD_ASSIGN_OR_RETURN(addresses, Resolve(host));
      if (own.tls && own.tls->server_name.empty()) own.tls->server_name = HostOf(host);
    }
    for (const std::string& address : addresses) {
      if (std::ranges::count(replicas, address, &Client::address) != 0) continue;
      own.address = address;
      TD_ASSIGN_OR_RETURN(Client replica, Connect(own));
      replicas.push_back(std::move(replica));
    }
  }
  return replicas;
}

const std::string& Client::address() const { return channel_->options().address; }

Result<RunResult> Client::Run(const RunRequest& request, const CallOptions& call) const {
  return RunInto(*channel_, request, nullptr, call);
}

Result<RunResult> Client::Run(const RunRequest& request, Sink& sink,
                              const CallOptions& call) const {
  return RunInto(*channel_, request, &sink, call);
}

Result<TensorInfo> Client::Put(const std::string& name, const Input::Data& tensor,
                               const PutOptions& options, const CallOptions& call) const {
  Call put(*channel_, "PutTensor", Effect::kChanges, call);
  v1::PutTensorRequest first;
  first.set_device(options.device);
  first.set_durable(options.durable);
  first.set_idle_seconds(options.idle_seconds);
  first.mutable_tensor()->set_name(name);
  Upload upload;
  TD_TRY(WriteTensor(tensor, upload, *first.mutable_tensor()));
  v1::PutTensorResponse reply;
  const auto attempt = [&] {
    v1::PutTensorRequest later;
    TD_TRY(upload.Send(put, first, [&](const absl::Cord& chunk) -> const Call::Message& {
      later.set_chunk(chunk);
      return later;
    }));
    TD_TRY(put.Receive(reply));
    return put.Finish();
  };
  TD_TRY(put.Attempt(attempt, [&] { return upload.Rewind(); }));
  put.NoteStored({{Kind::kTensor, name}}, /*expires=*/options.idle_seconds != 0);
  return ReadTensorInfo(reply.tensor());
}

Result<Tensor> Client::Get(const std::string& name, const CallOptions& call) const {
  return GetInto(*channel_, name, nullptr, call);
}

Status Client::Get(const std::string& name, Sink& sink, const CallOptions& call) const {
  return GetInto(*channel_, name, &sink, call).status();
}

Result<std::vector<TensorInfo>> Client::List(const std::string& prefix,
                                             const CallOptions& call) const {
  Call list(*channel_, "ListTensors", Effect::kReads, call);
  v1::ListTensorsRequest request;
  request.set_prefix(prefix);
  std::vector<TensorInfo> tensors;
  for (;;) {
    v1::ListTensorsResponse page;
    TD_TRY(list.Unary(request, page));
    for (const v1::TensorInfo& info : page.tensors()) {
      TD_ASSIGN_OR_RETURN(tensors.emplace_back(), ReadTensorInfo(info));
    }
    if (page.next_page_token().empty()) return tensors;
    if (page.next_page_token() == request.page_token()) return BadReply("its pages do not end");
    request.set_page_token(page.next_page_token());
  }
}

Result<int> Client::Delete(const std::vector<std::string>& names, const std::string& prefix,
                           const CallOptions& call) const {
  v1::DeleteTensorsRequest request;
  request.mutable_names()->Add(names.begin(), names.end());
  request.set_prefix(prefix);
  v1::DeleteTensorsResponse reply;
  TD_TRY(Call(*channel_, "DeleteTensors", Effect::kChanges, call).Unary(request, reply));
  channel_->routing().Removed(Kind::kTensor, names, prefix);
  return reply.deleted();
}

Result<ProgramInfo> Client::Load(const std::string& name, const Graph& graph,
                                 const LoadOptions& options, const CallOptions& call) const {
  v1::LoadProgramRequest request = LoadRequest(name, options);
  TD_TRY(WriteGraph(graph, *request.mutable_graph()));
  if (request.ByteSizeLong() > INT32_MAX) return Invalid("the graph passes 2 GiB");
  v1::LoadProgramResponse reply;
  Call load(*channel_, "LoadProgram", Effect::kChanges, call);
  TD_TRY(load.Unary(request, reply));
  load.NoteStored({{Kind::kProgram, name}});
  return ReadProgram(reply.program());
}

Result<ProgramInfo> Client::LoadOnnx(const std::string& name, const std::string& path,
                                     const LoadOptions& options, const CallOptions& call) const {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat facts = {};
  if (file == nullptr || fstat(fileno(file.get()), &facts) != 0) return CannotRead(path);
  Call load(*channel_, "LoadProgram", Effect::kChanges, call);
  v1::LoadProgramResponse reply;
  Progress progress{.sending = true, .total = static_cast<uint64_t>(facts.st_size)};
  const auto attempt = [&] {
    v1::LoadProgramRequest request = LoadRequest(name, options);
    for (bool last = false; !last; request.Clear()) {
      std::string piece(kChunkBytes, '\0');
      piece.resize(std::fread(piece.data(), 1, piece.size(), file.get()));
      if (std::ferror(file.get()) != 0) return CannotRead(path);
      last = piece.size() < kChunkBytes;
      progress.bytes += piece.size();
      if (progress.bytes == 0) {
        return Status{Code::kInvalidArgument, path + " is empty", std::string(kFileError), path};
      }
      request.set_onnx(absl::Cord(std::move(piece)));
      if (!load.Send(request, last)) break;
      load.Report(progress);
    }
    TD_TRY(load.Receive(reply));
    return load.Finish();
  };
  TD_TRY(load.Attempt(attempt, [&] {
    return std::exchange(progress.bytes, 0) == 0 || std::fseek(file.get(), 0, SEEK_SET) == 0;
  }));
  load.NoteStored({{Kind::kProgram, name}});
  return ReadProgram(reply.program());
}

Status Client::Unload(const std::string& name, const CallOptions& call) const {
  v1::UnloadProgramRequest request;
  request.set_name(name);
  v1::UnloadProgramResponse reply;
  TD_TRY(Call(*channel_, "UnloadProgram", Effect::kChanges, call).Unary(request, reply));
  channel_->routing().Removed(Kind::kProgram, {name});
  return {};
}

Result<std::vector<ProgramInfo>> Client::Programs(const CallOptions& call) const {
  v1::ListProgramsResponse reply;
  TD_TRY(Call(*channel_, "ListPrograms", Effect::kReads, call)
             .Unary(v1::ListProgramsRequest(), reply));
  std::vector<ProgramInfo> programs;
  for (const v1::ProgramInfo& program : reply.programs()) programs.push_back(ReadProgram(program));
  return programs;
}

Result<std::vector<ModelStatus>> Client::Models(const CallOptions& call) const {
  v1::ListModelsResponse reply;
  TD_TRY(Call(*channel_, "ListModels", Effect::kReads, call).Unary(v1::ListModelsRequest(), reply));
  return ReadModels(reply.models());
}

Result<std::vector<ModelStatus>> Client::ReloadModels(const std::string& name,
                                                      const CallOptions& call) const {
  v1::ReloadModelsRequest request;
  request.set_name(name);
  v1::ReloadModelsResponse reply;
  TD_TRY(Call(*channel_, "ReloadModels", Effect::kChanges, call).Unary(request, reply));
  return ReadModels(reply.models());
}

Result<std::vector<OpInfo>> Client::Ops(const OpFilter& filter, const CallOptions& call) const {
  v1::ListOpsRequest request;
  request.set_op(filter.op);
  request.set_device(filter.device);
  request.set_dtype(filter.dtype);
  v1::ListOpsResponse reply;
  Call list(*channel_, "ListOps", Effect::kReads, call);
  list.Spread();
  TD_TRY(list.Unary(request, reply));
  std::vector<OpInfo> ops;
  for (const v1::OpInfo& message : reply.ops()) {
    Result<OpInfo> op = ReadOp(message);
    if (!op.ok()) return BadReply(Quote(message.name()), ": ", op.status().message);
    ops.push_back(*std::move(op));
  }
  return ops;
}

Result<ServerInfo> Client::Info(const CallOptions& call) const {
  v1::GetServerInfoResponse reply;
  TD_TRY(Call(*channel_, "GetServerInfo", Effect::kReads, call)
             .Unary(v1::GetServerInfoRequest(), reply));
  return ReadServerInfo(reply);
}

Result<bool> Client::Health(const CallOptions& call) const {
  // These have the wire form of the health protocol's messages, whose names a program that links
  // this library may have registered itself.
  const google::protobuf::Empty request;
  google::protobuf::Int32Value reply;
  Call check(*channel_, kHealthMethod, Effect::kReads, call);
  check.Spread();
  TD_TRY(check.Unary(request, reply));
  constexpr int kServing = 1;
  return reply.value() == kServing;
}

}  // namespace tensord::client
