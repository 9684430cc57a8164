// Triton's model repository: --model-dir, and beside it the programs that clients have loaded.
#include <algorithm>
#include <set>

#include "inference/grpc_service.pb.h"
#include "server/models/model_folder.h"
#include "server/rpc/kserve/methods.h"
#include "server/rpc/messages.h"
#include "server/rpc/programs.h"
#include "server/store/program.h"

namespace tensord::kserve {
namespace {

using State = ModelStatus::State;

absl::Status CheckRepository(std::string_view name) {
  if (name.empty()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      "repository_name is ", Quote(name), ", but the only repository, --model-dir, has no name"));
}

template <typename Request>
absl::Status CheckNames(const Request& request) {
  TD_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  return request.model_name().empty() ? Invalid("model_name is empty") : absl::OkStatus();
}

// The folder's programs: those of this name, or all if it is empty.
std::vector<ModelStatus> InFolder(const Service& service, std::string_view name) {
  if (service.models == nullptr) return {};
  std::vector<ModelStatus> models = service.models->List();
  std::erase_if(models, [&](const ModelStatus& model) {
    return model.kind != ModelStatus::Kind::kProgram || (!name.empty() && model.name != name);
  });
  return models;
}

std::vector<ModelStatus> AllModels(const Service& service, const Scope& scope) {
  std::vector<ModelStatus> models = InFolder(service, "");
  std::set<std::string> served;
  for (const ModelStatus& model : models) {
    if (model.state == State::kReady) served.insert(model.name);
  }
  for (const Programs::Entry& entry : service.programs.List(scope)) {
    if (served.contains(entry.program->name())) continue;
    models.push_back({.name = entry.program->name(),
                      .model_version = entry.program->model_version(),
                      .state = State::kReady});
  }
  std::ranges::stable_sort(models, {}, &ModelStatus::name);
  return models;
}

void WriteIndex(const ModelStatus& model, inference::RepositoryIndexResponse::ModelIndex& message) {
  message.set_name(model.name);
  if (model.model_version != 0) message.set_version(absl::StrCat(model.model_version));
  message.set_reason(model.state == State::kUnloaded ? "unloaded" : model.error.message());
  switch (model.state) {
    case State::kReady: return message.set_state("READY");
    case State::kLoading: return message.set_state("LOADING");
    case State::kFailed:
    case State::kUnloaded: return message.set_state("UNAVAILABLE");
  }
}

absl::Status CheckLoad(const inference::RepositoryModelLoadRequest& request) {
  TD_RETURN_IF_ERROR(CheckNames(request));
  for (const auto& [key, value] : request.parameters()) {
    if (key != "config" && !key.starts_with("file:")) continue;
    return absl::UnimplementedError(
        absl::StrCat("the parameter ", Quote(key), " is set, but a load takes no config or files; ",
                     "change them in --model-dir, or send the model by LoadProgram"));
  }
  return absl::OkStatus();
}

}  // namespace

Task<absl::Status> HandleRepositoryIndex(Service& service, Call& call) {
  inference::RepositoryIndexRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  TD_CO_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  co_await MoveTo(service.workers());
  inference::RepositoryIndexResponse response;
  for (const ModelStatus& model : AllModels(service, call.caller().scope)) {
    if (!request.ready() || model.state == State::kReady) WriteIndex(model, *response.add_models());
  }
  call.WriteLast(Serialize(response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleRepositoryModelLoad(Service& service, Call& call) {
  inference::RepositoryModelLoadRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  TD_CO_RETURN_IF_ERROR(CheckLoad(request));
  const std::string& name = request.model_name();
  absl::Status reloaded = NoModelFolder();
  if (service.models != nullptr) {
    reloaded = call.caller().scope.CheckAdmin();
    if (reloaded.ok()) reloaded = co_await service.models->Reload(name);
  }
  const std::vector<ModelStatus> versions = InFolder(service, name);
  for (const ModelStatus& version : versions) {
    // Triton would not have tried an older version, which often no longer fits config.pbtxt.
    const bool counts = &version == &versions.back() || version.state == State::kReady;
    if (counts && !version.error.ok()) co_return Within("model " + Quote(name), version.error);
  }
  // A client's program has no files to read again, and is loaded already.
  const absl::Status found = service.programs.Find(call.caller().scope, name).status();
  if (!reloaded.ok() && (!found.ok() || !versions.empty())) co_return reloaded;
  TD_CO_RETURN_IF_ERROR(found);
  call.WriteLast(Serialize(inference::RepositoryModelLoadResponse()));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleRepositoryModelUnload(Service& service, Call& call) {
  inference::RepositoryModelUnloadRequest request;
  TD_CO_RETURN_IF_ERROR((co_await ReceiveFirst(service, call, request)).status());
  TD_CO_RETURN_IF_ERROR(CheckNames(request));
  co_await MoveTo(service.workers());  // A large program takes a while to free.
  const std::string& name = request.model_name();
  absl::Status status = co_await RemoveProgram(service, call.caller(), name);
  if (!status.ok() && !InFolder(service, name).empty()) {
    TD_CO_RETURN_IF_ERROR(call.caller().scope.CheckAdmin());
    status = co_await service.models->Unload(name);
  }
  // Triton too takes the unloading of what is not loaded, and clients' clean-up relies on it.
  if (!status.ok() && !absl::IsNotFound(status)) co_return status;
  call.WriteLast(Serialize(inference::RepositoryModelUnloadResponse()));
  co_return absl::OkStatus();
}

}  // namespace tensord::kserve
