// The four calls on resident tensors.
#include "kernels/runtime/execute.h"
#include "server/rpc/messages.h"
#include "server/rpc/reply.h"
#include "server/rpc/shared_memory.h"
#include "server/rpc/wire_run.h"

namespace tensord {
namespace {

constexpr int kLargestPage = 1000;
// A tensor on a GPU leaves it in pieces of this size, so that it need not fit in host memory.
constexpr size_t kDownloadWindow = size_t{16} << 20;

void WriteInfo(std::string_view name, const Tensor& tensor, uint64_t version, uint32_t idle_seconds,
               v1::TensorInfo& info) {
  info.set_name(name);
  info.set_dtype(DTypeName(tensor.dtype));
  info.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  info.set_device(tensor.on_host() ? "cpu" : tensor.buffer->device()->name());
  info.set_version(version);
  info.set_size_bytes(tensor.bytes());
  info.set_idle_seconds(idle_seconds);
}

// A PutTensor call is a run of `identity` that stores its output. Nothing is stored before the
// client has closed its side, so surplus bytes are never found too late.
class Upload final : public RunPeer, public ChunkReader {
 public:
  Upload(Service& service, Call& call) : service_(service), call_(call) {}

  Task<absl::Status> Go() {
    TD_CO_ASSIGN_OR_RETURN(spec_.message_bytes, co_await ReceiveFirst(service_, call_, *first_));
    TD_CO_RETURN_IF_ERROR(ReadSpec());
    if (all_taken()) TD_CO_RETURN_IF_ERROR(co_await ExpectEnd());
    RunOutcome outcome;
    TD_CO_RETURN_IF_ERROR(co_await service_.scheduler.Run(spec_, call_.caller(), *this, outcome));
    v1::PutTensorResponse response;
    WriteInfo(spec_.store_as[0], outcome.outputs[0], outcome.versions[0], first_->idle_seconds(),
              *response.mutable_tensor());
    response.mutable_tensor()->set_durable(
        spec_.durable || service_.store().AnyDurable(call_.caller().scope, spec_.store_as));
    call_.WriteLast(Serialize(response));
    co_return absl::OkStatus();
  }

 private:
  absl::Status ReadSpec() {
    if (!first_->has_tensor()) return Invalid("the first message has no tensor");
    const std::string& name = first_->tensor().name();
    TD_RETURN_IF_ERROR(Within("tensor.name", call_.caller().scope.CheckName(name)));
    const absl::StatusOr<TensorHeader> header =
        ReadInputHeader(service_, call_.caller(), first_->tensor(), shared_);
    if (!header.ok()) return Within(Describe(0), header.status());
    spec_.graph = {.single_op = true,
                   .inputs = {GraphInput{}},
                   .num_listed_inputs = 1,
                   .nodes = {GraphNode{.op = "identity"}},
                   .kept = {true}};
    spec_.inputs = {*header};
    if (!shared_.empty()) spec_.shared = &shared_;
    spec_.store_as = {name};
    spec_.idle_seconds = first_->idle_seconds();
    spec_.durable = first_->durable();
    spec_.device = first_->device();
    spec_.is_put = header->source != TensorHeader::Source::kRef;
    const bool chunked = header->source == TensorHeader::Source::kChunked;
    return Expect(chunked ? ByteSize(header->dtype.value_or(DType::kUInt8), header->shape) : 0,
                  first_->chunk());
  }

  Task<absl::Status> ExpectEnd() {
    for (;;) {
      TD_CO_ASSIGN_OR_RETURN(const std::optional<absl::Cord> chunk, co_await ReadChunk());
      if (!chunk) co_return absl::OkStatus();
      TD_CO_RETURN_IF_ERROR(Accept(*chunk));
    }
  }

  Task<absl::StatusOr<std::optional<absl::Cord>>> ReadChunk() override {
    Local<v1::PutTensorRequest> message;
    TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                           co_await Receive(service_, call_, Call::Wait::kOwed, *message));
    if (!size) co_return std::nullopt;
    if (message->has_tensor()) co_return Invalid("tensor may be set only in the first message");
    const bool differs =
        (!message->device().empty() && message->device() != first_->device()) ||
        (message->idle_seconds() != 0 && message->idle_seconds() != first_->idle_seconds());
    if (differs || (message->durable() && !first_->durable())) {
      co_return Invalid("device, durable and idle_seconds belong in the first message");
    }
    co_return message->chunk();
  }

  Task<absl::StatusOr<absl::Cord>> NextChunk(size_t most) override {
    TD_CO_ASSIGN_OR_RETURN(absl::Cord piece, co_await Next(most));
    if (all_taken()) TD_CO_RETURN_IF_ERROR(co_await ExpectEnd());
    co_return piece;
  }

  std::string Describe(int /*input*/) const override {
    return absl::StrCat("tensor ", Quote(first_->tensor().name()));
  }
  absl::Status Fill(int /*input*/, const Tensor& into) override {
    return ReadElements(first_->tensor(), into);
  }
  bool ReplyIsSlow(const RunOutcome& /*outcome*/) const override { return false; }
  absl::Status BuildReply(const RunOutcome& /*outcome*/, Reservation& /*reservation*/) override {
    return absl::OkStatus();
  }

  Service& service_;
  Call& call_;
  Local<v1::PutTensorRequest> first_;
  SharedRun shared_;
  RunSpec spec_;
};

Task<absl::Status> DownloadChunks(Service& service, Call& call, const Tensor& tensor) {
  size_t window = std::min(kDownloadWindow, service.scheduler.parts().admission.limit() / 8);
  if (const size_t quota = call.caller().scope.quota; quota != 0) {
    window = std::min(window, Admission::Headroom(quota) / 2);
  }
  for (size_t offset = 0; offset < tensor.bytes(); offset += window) {
    TD_CO_RETURN_IF_ERROR(co_await Backlog(call, window));
    const size_t bytes = std::min(window, tensor.bytes() - offset);
    TD_CO_ASSIGN_OR_RETURN(Reservation memory,
                           co_await service.scheduler.Reserve(call.caller(), bytes));
    const Tensor part{.dtype = DType::kUInt8,
                      .shape = {static_cast<int64_t>(bytes)},
                      .buffer = tensor.buffer,
                      .offset = tensor.offset + offset};
    TD_CO_ASSIGN_OR_RETURN(const Tensor copy, co_await Fetch(part, memory));
    WriteChunks(call, copy);
  }
  co_return absl::OkStatus();
}

}  // namespace

Task<absl::Status> HandlePutTensor(Service& service, Call& call) {
  Upload upload(service, call);
  co_return co_await upload.Go();
}

Task<absl::Status> HandleGetTensor(Service& service, Call& call) {
  v1::GetTensorRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  TD_CO_ASSIGN_OR_RETURN(const Encoding encoding,
                         ParseEncoding(request.encoding(), Encoding::kData));
  TD_CO_RETURN_IF_ERROR(call.caller().scope.CheckName(request.name()));
  Store::Lookup lookup{.name = request.name()};
  TD_CO_RETURN_IF_ERROR(co_await service.store().Read(
      call.caller().scope, absl::MakeSpan(&lookup, 1), service.workers()));
  Tensor tensor = lookup.found->tensor();
  if (BufferPtr replica = lookup.found->At(nullptr)) tensor.buffer = std::move(replica);

  ReplyRoom room(service.limits, encoding, /*streamed=*/true);
  TD_CO_ASSIGN_OR_RETURN(const size_t reply_bytes, room.Weigh(tensor));
  const bool fetch = !tensor.on_host() && !room.WouldChunk(tensor);
  TD_CO_ASSIGN_OR_RETURN(Reservation memory,
                         co_await service.scheduler.Reserve(
                             call.caller(), reply_bytes + (fetch ? tensor.bytes() : 0)));
  if (fetch) {
    TD_CO_ASSIGN_OR_RETURN(tensor, co_await Fetch(tensor, memory));
  }
  if (ReplyRoom::IsSlow(encoding, {&tensor, 1})) co_await MoveTo(service.workers());

  Local<v1::GetTensorResponse> response;
  v1::Tensor& message = *response->mutable_tensor();
  message.set_name(request.name());
  message.set_version(lookup.found->version());
  room.Add(tensor, message);
  TD_CO_RETURN_IF_ERROR(room.CheckSize(response->ByteSizeLong()));
  call.Write(Serialize(*response));
  if (!message.chunked()) co_return absl::OkStatus();
  if (!tensor.on_host()) co_return co_await DownloadChunks(service, call, tensor);
  WriteChunks(call, tensor);
  co_return absl::OkStatus();
}

Task<absl::Status> HandleListTensors(Service& service, Call& call) {
  v1::ListTensorsRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  if (request.page_size() < 0) {
    co_return Invalid("page_size is ", request.page_size(),
                      ", but must be 0 (the default) or more");
  }
  const size_t size =
      request.page_size() == 0 ? kLargestPage : std::min(request.page_size(), kLargestPage);
  const std::vector<Store::Listing> page =
      service.store().List(call.caller().scope, request.prefix(), request.page_token(), size + 1);
  v1::ListTensorsResponse response;
  for (const Store::Listing& listing : absl::MakeSpan(page).subspan(0, size)) {
    v1::TensorInfo& info = *response.add_tensors();
    WriteInfo(listing.name, listing.resident->tensor(), listing.resident->version(),
              listing.idle_seconds, info);
    info.set_durable(listing.durable);
  }
  if (page.size() > size) response.set_next_page_token(page[size - 1].name);
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleDeleteTensors(Service& service, Call& call) {
  v1::DeleteTensorsRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  const Scope& scope = call.caller().scope;
  std::vector<std::string_view> names(request.names().begin(), request.names().end());
  for (const std::string_view name : names) {
    TD_CO_RETURN_IF_ERROR(Within("names", scope.CheckName(name)));
  }
  std::vector<Store::Listing> matches;
  if (!request.prefix().empty()) {
    TD_CO_RETURN_IF_ERROR(scope.CheckMayStore(request.prefix()));
    co_await MoveTo(service.workers());
    matches = service.store().List(scope, request.prefix(), "", SIZE_MAX);
    std::erase_if(matches, [](const Store::Listing& match) { return match.shared; });
  }
  for (Store::Listing& match : matches) {
    match.resident = nullptr;  // Or the updates that this waits for would have to copy it.
    names.emplace_back(match.name);
  }
  TD_CO_ASSIGN_OR_RETURN(const int deleted,
                         co_await service.scheduler.Delete(call.caller(), names));
  v1::DeleteTensorsResponse response;
  response.set_deleted(deleted);
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

}  // namespace tensord
