// The calls that describe the server, and that list and delete its tensors.
#include "client/cpp/call.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "google/protobuf/empty.pb.h"
#include "google/protobuf/wrappers.pb.h"
#include "tensord/client.h"

namespace tensord::client {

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
