// ReloadModels and ListModels.
#include "formats/wire_write.h"
#include "server/models/model_folder.h"
#include "server/rpc/messages.h"

namespace tensord {
namespace {

std::string_view StateName(ModelStatus::State state) {
  switch (state) {
    case ModelStatus::State::kReady: return "ready";
    case ModelStatus::State::kLoading: return "loading";
    case ModelStatus::State::kFailed: return "failed";
    default: return "unloaded";
  }
}

void WriteStatus(const ModelStatus& model, v1::ModelStatus& message) {
  message.set_name(model.name);
  message.set_model_version(model.model_version);
  message.set_path(model.path);
  message.set_kind(model.kind == ModelStatus::Kind::kProgram ? "program" : "tensors");
  message.set_state(StateName(model.state));
  if (!model.error.ok()) WriteError(model.error, *message.mutable_error());
  for (const std::string& setting : model.ignored) message.add_ignored(setting);
}

}  // namespace

Task<absl::Status> HandleReloadModels(Service& service, Call& call) {
  v1::ReloadModelsRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  if (service.models == nullptr) co_return NoModelFolder();
  TD_CO_RETURN_IF_ERROR(call.caller().scope.CheckAdmin());
  TD_CO_RETURN_IF_ERROR(co_await service.models->Reload(request.name()));
  v1::ReloadModelsResponse response;
  for (const ModelStatus& model : service.models->List()) {
    if (!request.name().empty() && model.name != request.name()) continue;
    WriteStatus(model, *response.add_models());
  }
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleListModels(Service& service, Call& call) {
  v1::ListModelsRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  v1::ListModelsResponse response;
  if (service.models != nullptr) {
    co_await MoveTo(service.workers());
    for (const ModelStatus& model : service.models->List()) {
      WriteStatus(model, *response.add_models());
    }
  }
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

}  // namespace tensord
