#include "client/cpp/routing.h"

#include <algorithm>

#include "client/cpp/check.h"
#include "tensord/client/v1/tensor_service.pb.h"

namespace tensord::client {
namespace {

// The same in all of tensord's clients, so that each finds what another has stored.
constexpr const char* kDefaultKey = "default";
// For how long the server that last answered the key is taken to be the one that stores.
constexpr std::chrono::seconds kInstanceTime(1);
// After how long a name that is not of the model folder has the folder listed again.
constexpr std::chrono::seconds kFolderTime(60);

// These return false on meeting a version.
bool Collect(const v1::Tensor& tensor, std::vector<Name>& names) {
  if (!Lasts(tensor.ref())) return true;
  names.emplace_back(Kind::kTensor, tensor.ref());
  return tensor.version() == 0;
}

bool Collect(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
             const google::protobuf::RepeatedPtrField<v1::Node>& nodes, std::vector<Name>& names) {
  for (const v1::Tensor& tensor : tensors) {
    if (!Collect(tensor, names)) return false;
  }
  for (const v1::Node& node : nodes) {
    for (const auto& [name, tensor] : node.tensors()) {
      if (!Collect(tensor, names)) return false;
    }
    for (const auto& [name, graph] : node.graphs()) {
      if (!Collect(graph.constants(), graph.nodes(), names)) return false;
    }
  }
  return true;
}

}  // namespace

bool Lasts(const std::string& name) { return !name.empty() && !name.starts_with("tmp/"); }

std::optional<std::vector<Name>> NamesRead(const v1::RunRequest& run) {
  std::vector<Name> names;
  if (std::ranges::any_of(run.store_as(), Lasts) || std::ranges::any_of(run.release(), Lasts) ||
      !Collect(run.inputs(), run.nodes(), names)) {
    return std::nullopt;
  }
  if (!run.program().empty()) names.emplace_back(Kind::kProgram, run.program());
  return names;
}

bool IsMissing(const Status& status) {
  return status.reason == "TENSOR_NOT_FOUND" || status.reason == "PROGRAM_NOT_FOUND";
}

Routing::Routing(const ConnectOptions& options)
    : key_(options.routing_key.value_or(kDefaultKey)),
      spreads_(!options.routing_key),
      notes_(key_.empty() ? "" : options.notes_file,
             absl::StrCat(options.address, " ", key_, " ", options.token)) {}

bool Routing::InFolder(const std::vector<Name>& names) const {
  for (const auto& [kind, name] : names) {
    const size_t end = kind == Kind::kTensor ? name.find('/') : name.size();
    if (end == std::string::npos || !folder_.contains({kind, name.substr(0, end)})) return false;
  }
  return true;
}

bool Routing::OnEveryReplica(const std::vector<Name>& names, AskFolder ask) {
  if (names.empty()) return true;
  {
    const absl::MutexLock lock(mutex_);
    for (const Name& name : names) {
      // A tensor of the folder is named after its file: "file/key".
      const bool plain = name.first == Kind::kTensor && name.second.find('/') == std::string::npos;
      if (plain || notes_.Find(name) != nullptr) return false;
    }
    if (InFolder(names)) return true;
    if (Clock::now() < folder_until_) return false;
    folder_until_ = Clock::now() + kInstanceTime;  // For other threads, or if no answer comes.
  }
  const Result<std::vector<ModelStatus>> models = ask();
  const absl::MutexLock lock(mutex_);
  if (!models.ok()) return false;
  folder_.clear();
  for (const ModelStatus& model : *models) {
    if (model.state != "ready" && model.state != "loading") continue;
    folder_.emplace(model.kind == "program" ? Kind::kProgram : Kind::kTensor, model.name);
  }
  folder_until_ = Clock::now() + kFolderTime;
  return InFolder(names);
}

std::string Routing::Instance(AskInstance ask) {
  std::string instance = ask();
  const absl::MutexLock lock(mutex_);
  instance_ = instance;
  instance_until_ = instance.empty() ? Clock::time_point::min() : Clock::now() + kInstanceTime;
  return instance;
}

void Routing::Stored(const std::vector<Name>& names, bool expires, AskInstance ask) {
  if (key_.empty() || names.empty()) return;
  std::string instance;
  {
    const absl::MutexLock lock(mutex_);
    if (Clock::now() < instance_until_) instance = instance_;
  }
  if (instance.empty()) instance = Instance(ask);
  const absl::MutexLock lock(mutex_);
  for (const Name& name : names) notes_.Set(name, {instance, expires});
}

void Routing::Removed(Kind kind, const std::vector<std::string>& names, const std::string& prefix) {
  const absl::MutexLock lock(mutex_);
  for (const std::string& name : names) notes_.Erase({kind, name});
  if (!prefix.empty()) notes_.EraseTensorsUnder(prefix);
}

void Routing::DoubtInstance() {
  const absl::MutexLock lock(mutex_);
  instance_until_ = Clock::time_point::min();
}

Status Routing::Explain(Status missing, AskInstance ask) {
  const bool tensor = missing.reason == "TENSOR_NOT_FOUND";
  Note note;
  {
    const absl::MutexLock lock(mutex_);
    const Note* found = notes_.Find({tensor ? Kind::kTensor : Kind::kProgram, missing.subject});
    if (found == nullptr || found->instance.empty()) return missing;
    note = *found;
  }
  const std::string instance = Instance(ask);
  if (instance.empty()) return missing;
  if (instance != note.instance) {
    missing.reason = tensor ? kTensorLost : kProgramLost;
    missing.message =
        absl::StrCat(tensor ? "the tensor " : "the program ", Quote(missing.subject),
                     " is lost: it was stored on the server instance ", note.instance,
                     ", and the routing key ", Quote(key_), " now reaches ", instance,
                     ". That server has restarted, or the key has moved to another replica; ",
                     tensor ? "store" : "load", " it again");
  } else if (tensor) {  // A program may lack only the version that was asked for.
    absl::StrAppend(&missing.message, " (it was stored on this same server, and has ",
                    note.expires ? "expired or " : "", "been deleted)");
  }
  return missing;
}

}  // namespace tensord::client
