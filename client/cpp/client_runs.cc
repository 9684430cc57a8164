// The calls that move tensors: Run, Put and Get.
#include <algorithm>
#include <cstring>

#include "client/cpp/call.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "client/cpp/placement.h"
#include "client/cpp/transfer.h"
#include "tensord/client.h"

namespace tensord::client {
namespace {

bool Changes(const RunRequest& request) {
  return request.explain != Explain::kPlan &&
         (!request.release.empty() || std::ranges::any_of(request.store_as, Lasts));
}

template <typename Reply>
Result<absl::Cord> NextChunk(Call& call) {
  Reply message;
  TD_TRY(call.Receive(message));
  return message.chunk();
}

template <typename Request>
Status SendWithChunks(Call& call, Upload& upload, const Request& first) {
  Request later;
  return upload.Send(call, first, [&](const absl::Cord& chunk) -> const Call::Message& {
    later.set_chunk(chunk);
    return later;
  });
}

// Those of the last run like it. A first run is taken to give as much as its largest input.
std::vector<size_t> GuessSizes(const SharedMemory& shared, const std::string& kind,
                               const RunRequest& request, Upload& upload) {
  if (std::optional<std::vector<size_t>> sizes = shared.Expected(kind)) return *std::move(sizes);
  const bool stored = !request.store_as.empty() && Lasts(request.store_as[0]);
  if (stored || request.explain != Explain::kNo || upload.parts().empty()) return {};
  return {std::ranges::max(upload.parts(), {}, &Upload::Part::bytes).bytes};
}

// `fetched` is the tensor that the run only reads out, for a Get.
Result<RunResult> RunOn(Call& call, const RunRequest& request, Sink* sink,
                        const TensorInfo* fetched = nullptr) {
  v1::RunStreamRequest first;
  first.set_stop_on_error(true);
  v1::RunRequest& run = *first.add_runs();
  Upload upload(call.channel());
  TD_TRY(WriteRun(request, upload, run));
  SharedMemory* const shared = call.channel().shared_memory();
  const std::string kind = shared == nullptr ? "" : KindOfRun(run);
  std::vector<size_t> sizes;
  if (shared != nullptr) sizes = GuessSizes(*shared, kind, request, upload);
  if (fetched != nullptr) sizes = {fetched->size_bytes};
  Download download(sink);
  RunResult result;
  const auto attempt = [&]() -> Status {
    // Only the replica of the key has the regions.
    if (shared == nullptr) call.SpreadIfPossible(run);
    Placement placement(call);
    TD_TRY(placement.MoveInputs(upload));
    TD_TRY(placement.Offer(run, sizes, request.out));
    v1::RunStreamResponse head;
    TD_TRY(placement.Attempt([&]() -> Status {
      TD_TRY(SendWithChunks(call, upload, first));
      TD_TRY(call.Receive(head));
      if (head.results_size() != 1) return BadReply("it has ", head.results_size(), " results");
      return head.results(0).has_error() ? ReadError(head.results(0).error()) : Status();
    }));
    std::vector<const v1::Tensor*> tensors;
    for (v1::Tensor& tensor : *head.mutable_results(0)->mutable_outputs()) {
      if (fetched != nullptr) {
        tensor.set_name(fetched->name);
        tensor.set_version(fetched->version);
      }
      tensors.push_back(&tensor);
    }
    result = ReadRunResult(head.results(0));
    const auto next = [&] { return NextChunk<v1::RunStreamResponse>(call); };
    TD_ASSIGN_OR_RETURN(result.outputs,
                        download.Receive(call, placement, tensors, head.chunk(), next));
    return call.Finish();
  };
  TD_TRY(call.Attempt(attempt, [&] { return download.untouched() && upload.Rewind(); }));
  if (shared != nullptr) {
    sizes.clear();
    for (const Output& output : result.outputs) {
      sizes.push_back(output.stored_as.empty() ? *ByteSize(output.type) : 0);
    }
    shared->Remember(kind, std::move(sizes));
  }
  return result;
}

// Copies the results that the server has not written to their buffers itself.
Status Deliver(std::span<const SharedBuffer> out, std::vector<Output>& outputs) {
  if (out.size() > outputs.size()) {
    return Invalid("out has ", out.size(), " entries, but the run gave ", outputs.size());
  }
  for (size_t i = 0; i < out.size(); ++i) {
    const std::span<std::byte> room = out[i].bytes();
    const std::span<const std::byte> bytes = outputs[i].tensor.bytes();
    if (room.empty() || bytes.empty() || bytes.data() == room.data()) continue;
    if (bytes.size() > room.size()) {
      return Invalid("output ", i, " has ", bytes.size(), " bytes, but out[", i, "] has only ",
                     room.size());
    }
    std::memcpy(room.data(), bytes.data(), bytes.size());
    outputs[i].tensor = out[i].View(outputs[i].type);
  }
  return {};
}

Result<RunResult> RunInto(const Channel& channel, const RunRequest& request, Sink* sink,
                          const CallOptions& options) {
  if (sink != nullptr && !request.out.empty()) return Invalid("give either a sink or out");
  for (size_t i = 0; i < std::min(request.out.size(), request.store_as.size()); ++i) {
    if (request.out[i].bytes().empty() || request.store_as[i].empty()) continue;
    return Invalid("output ", i, " is both stored and given a buffer in out");
  }
  const bool changes = Changes(request);
  // A result's size is not known beforehand, and only a stream can return any.
  Call call(channel, "RunStream",
            changes || !request.out.empty() ? Effect::kChanges : Effect::kReads, options);
  TD_ASSIGN_OR_RETURN(RunResult result, RunOn(call, request, sink));
  if (changes) {
    channel.routing().Removed(Kind::kTensor, request.release);
    std::vector<Name> stored;
    for (const std::string& name : request.store_as) {
      if (Lasts(name)) stored.emplace_back(Kind::kTensor, name);
    }
    call.NoteStored(stored, /*expires=*/request.idle_seconds != 0);
  }
  if (request.explain != Explain::kPlan) TD_TRY(Deliver(request.out, result.outputs));
  return result;
}

// Gives none where GetTensor is as good, or has the better words for what is wrong.
Result<std::optional<Tensor>> GetShared(const Call& get, const std::string& name, Sink* sink) {
  v1::ListTensorsRequest request;
  request.set_prefix(name);
  request.set_page_size(1);
  v1::ListTensorsResponse page;
  TD_TRY(Call(get, "ListTensors", Effect::kReads).Unary(request, page));
  TD_TRY(get.channel().shared_memory()->Prepare(get));
  // Names are sorted, so this one comes before all others that it is a prefix of.
  if (page.tensors().empty() || page.tensors(0).name() != name ||
      page.tensors(0).size_bytes() < kLeastShared) {
    return std::optional<Tensor>();
  }
  TD_ASSIGN_OR_RETURN(const TensorInfo info, ReadTensorInfo(page.tensors(0)));
  Call call(get, "RunStream", Effect::kReads);
  const Result<RunResult> result =
      RunOn(call, {.op = "identity", .inputs = {Ref{name, info.version}}}, sink, &info);
  if (result.ok()) {
    if (result->outputs.size() != 1) return BadReply("it has ", result->outputs.size(), " outputs");
    return std::optional(result->outputs[0].tensor);
  }
  if (result.status().reason == "VERSION_MISMATCH") return std::optional<Tensor>();
  return result.status();
}

Result<Tensor> GetInto(const Channel& channel, const std::string& name, Sink* sink,
                       const CallOptions& options) {
  Call call(channel, "GetTensor", Effect::kReads, options);
  if (channel.shared_memory() != nullptr) {
    TD_ASSIGN_OR_RETURN(std::optional<Tensor> tensor, GetShared(call, name, sink));
    if (tensor) return *std::move(tensor);
  }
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
    const auto next = [&] { return NextChunk<v1::GetTensorResponse>(call); };
    TD_ASSIGN_OR_RETURN(outputs,
                        download.Receive(call, Placement(call), {&tensor, 1}, head.chunk(), next));
    return call.Finish();
  };
  TD_TRY(call.Attempt(attempt, [&] { return download.untouched(); }));
  return outputs[0].tensor;
}

}  // namespace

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
  Upload upload(*channel_);
  TD_TRY(WriteTensor(tensor, upload, *first.mutable_tensor()));
  v1::PutTensorResponse reply;
  const auto attempt = [&] {
    Placement placement(put);
    TD_TRY(placement.MoveInputs(upload));
    TD_TRY(placement.Attempt([&] {
      TD_TRY(SendWithChunks(put, upload, first));
      return put.Receive(reply);
    }));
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

Result<SharedBuffer> Client::AllocateShared(size_t bytes, const CallOptions& call) const {
  SharedMemory* const shared = channel_->shared_memory();
  if (shared == nullptr) return Invalid("AllocateShared needs ConnectOptions::shared_memory");
  Call share(*channel_, "ShareMemory", Effect::kReads, call);
  Place place;
  const auto attempt = [&]() -> Status {
    TD_ASSIGN_OR_RETURN(place, shared->Allocate(share, bytes));
    return {};
  };
  TD_TRY(share.Attempt(attempt, [] { return true; }));
  return place.memory.Slice(0, bytes);
}

}  // namespace tensord::client
