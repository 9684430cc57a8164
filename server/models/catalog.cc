#include "server/models/catalog.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "server/models/program_loader.h"
#include "server/models/tensor_file.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

using State = ModelStatus::State;

std::string Describe(const ModelStatus& status) {
  return absl::StrCat(
      status.kind == ModelStatus::Kind::kTensors ? "tensors " : "model ", Quote(status.name),
      status.model_version == 0 ? "" : absl::StrCat(" version ", status.model_version));
}

void LogReady(const ModelStatus& status, absl::Time start) {
  Log(LogLevel::kInfo, absl::StrCat(Describe(status), " loaded from ", Quote(status.path), " in ",
                                    absl::ToInt64Milliseconds(absl::Now() - start), " ms"));
  if (status.ignored.empty()) return;
  Log(LogLevel::kWarn, absl::StrCat(Describe(status), " ignores these settings of config.pbtxt: ",
                                    absl::StrJoin(status.ignored, ", ")));
}

// Tries again if the files changed under `load`, so that nothing serves that is half of one file
// and half of another, or if the server was only busy.
absl::Status Steadily(const Caller& caller, Footprint& footprint,
                      absl::FunctionRef<absl::Status()> load) {
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    footprint = {};
    absl::Status status = load();
    const bool changed = footprint.Changed();
    if (!changed && !absl::IsUnavailable(status)) return status;
    if (attempt == kAttempts || caller.cancellation.stopped()) {
      return changed
                 ? absl::AbortedError("it changed while it was being read; reload once it is whole")
                 : status;
    }
    absl::SleepFor(absl::Milliseconds(100));
  }
}

// What a run gets while no version serves.
absl::Status WhyNone(const ModelStatus& status) {
  const std::string model = "model " + Quote(status.name);
  if (status.state == State::kLoading) {
    return MakeError(absl::StatusCode::kUnavailable, "MODEL_LOADING", status.name,
                     model + " is still loading; try again later");
  }
  return MakeError(absl::StatusCode::kFailedPrecondition, "MODEL_NOT_READY", status.name,
                   status.state == State::kUnloaded
                       ? model + " has been unloaded; reload it by name"
                       : absl::StrCat(model, " failed to load: ", status.error.message()));
}

}  // namespace

absl::Status Catalog::Announce() {
  TD_ASSIGN_OR_RETURN(const Found found, ScanModelFolder(root_));
  Announce(found, "");
  return absl::OkStatus();
}

void Catalog::Announce(const Found& found, std::string_view name) {
  for (const auto& [key, model] : found) {
    if (!name.empty() && key.name != name) continue;
    const Versions old = VersionsOf(key);
    const bool wakes = !old.empty() && old.begin()->second->status.state == State::kUnloaded;
    if (!old.empty() && !(wakes && key.name == name)) continue;
    const int64_t number = model.versions.empty() ? 0 : model.versions.back();
    const ModelStatus loading{
        .name = key.name, .model_version = number, .path = model.entry, .kind = key.kind};
    Install(key, {{number, std::make_shared<Version>(Version{.status = loading})}});
  }
}

absl::Status Catalog::Reload(std::string_view name) {
  TD_ASSIGN_OR_RETURN(const Found found, ScanModelFolder(root_));
  Announce(found, name);
  std::vector<ModelKey> keys = Keys(name);
  if (keys.empty() && !name.empty()) return NoSuchModel(name);
  // What is gone makes room, and a program's trial run may need the tensors.
  std::ranges::stable_sort(keys, {}, [&](const ModelKey& key) {
    return std::pair(found.contains(key), key.kind == ModelStatus::Kind::kProgram);
  });
  for (const ModelKey& key : keys) {
    if (caller_.cancellation.stopped()) return DrainingError();
    const Versions old = VersionsOf(key);
    const auto model = found.find(key);
    if (model == found.end()) {
      Install(key, {});
    } else if (old.begin()->second->status.state != State::kUnloaded) {
      Versions next = key.kind == ModelStatus::Kind::kProgram
                          ? LoadPrograms(key, model->second, old)
                          : LoadTensors(key, model->second, old);
      if (caller_.cancellation.stopped()) return DrainingError();
      Install(key, std::move(next));
    }
  }
  return absl::OkStatus();
}

absl::Status Catalog::Unload(std::string_view name) {
  const std::vector<ModelKey> keys = Keys(name);
  if (keys.empty() || name.empty()) return NoSuchModel(name);
  for (const ModelKey& key : keys) {
    Versions versions = VersionsOf(key);
    for (auto& [number, version] : versions) {
      ModelStatus status = version->status;
      status.state = State::kUnloaded;
      status.error = absl::OkStatus();
      version = std::make_shared<Version>(Version{.status = std::move(status)});
    }
    Install(key, std::move(versions));
  }
  return absl::OkStatus();
}

std::shared_ptr<const Catalog::Version> Catalog::Failed(ModelStatus status,
                                                        const absl::Status& error,
                                                        const Version* old) {
  // A message may quote a file, whose bytes need not be text.
  const absl::Status told =
      IsUtf8(error.message())
          ? error
          : MakeError(error.code(), ErrorReason(error), "", absl::CHexEscape(error.message()));
  const absl::Status located = Within(Printable(status.path), told);
  status.state = State::kFailed;
  const bool serves = old != nullptr && old->status.state == State::kReady;
  auto version = std::make_shared<Version>(serves ? *old : Version{.status = std::move(status)});
  version->status.error = located;
  return version;
}

Catalog::Versions Catalog::LoadPrograms(const ModelKey& key, const FoundModel& found,
                                        const Versions& old) {
  ProgramLoader loader(scheduler_, caller_, root_, key.name, found);
  const absl::StatusOr<std::vector<int64_t>> wanted = loader.Configure();
  Versions next;
  if (!wanted.ok() || wanted->empty()) {
    const ModelStatus whole{.name = key.name, .path = found.entry};
    for (const auto& [number, version] : old) {
      if (wanted.ok() || version->program == nullptr) continue;
      next[number] = Failed(whole, wanted.status(), version.get());
    }
    if (!next.empty()) return next;
    const absl::Status no_version = Invalid("it has no version, such as 1/model.onnx");
    return {{0, Failed(whole, wanted.ok() ? no_version : wanted.status(), nullptr)}};
  }
  // If not all fit in memory, the default must be among those that do.
  for (const int64_t number : std::views::reverse(*wanted)) {
    if (caller_.cancellation.stopped()) break;
    const std::shared_ptr<const Version> before = old.contains(number) ? old.at(number) : nullptr;
    Version version{.status = {.name = key.name,
                               .model_version = number,
                               .path = loader.PathOf(number),
                               .state = State::kReady}};
    if (before != nullptr && before->program != nullptr && before->status.error.ok() &&
        before->status.path == version.status.path && !before->footprint.Changed()) {
      next[number] = before;
      continue;
    }
    const absl::Time start = absl::Now();
    const absl::Status status = Steadily(caller_, version.footprint, [&]() -> absl::Status {
      version.program = nullptr;
      TD_ASSIGN_OR_RETURN(version.program, loader.Load(number, version.footprint));
      return absl::OkStatus();
    });
    // The loader may have read config.pbtxt again.
    version.status.path = loader.PathOf(number);
    version.status.ignored = loader.ignored();
    if (status.ok()) LogReady(version.status, start);
    next[number] = status.ok() ? std::make_shared<const Version>(std::move(version))
                               : Failed(version.status, status, before.get());
  }
  // Versions that were to take the place of others, and are all broken, do not take it.
  const auto serves = [](const auto& version) { return version.second->program != nullptr; };
  if (next.empty() || std::ranges::any_of(next, serves)) return next;
  const absl::Status error = next.rbegin()->second->status.error;
  for (const auto& [number, version] : old) {
    if (version->program == nullptr) continue;
    Version stale = *version;
    stale.status.error = error;
    next[number] = std::make_shared<const Version>(std::move(stale));
  }
  return next;
}

Catalog::Versions Catalog::LoadTensors(const ModelKey& key, const FoundModel& found,
                                       const Versions& old) {
  const Version& before = *old.begin()->second;
  if (found.error.ok() && before.tensors != nullptr && before.status.error.ok() &&
      !before.tensors->detached() && !before.footprint.Changed()) {
    return old;
  }
  Version version{
      .status = {.name = key.name, .path = found.entry, .kind = key.kind, .state = State::kReady}};
  const absl::Time start = absl::Now();
  absl::Status status = Steadily(caller_, version.footprint, [&]() -> absl::Status {
    TD_RETURN_IF_ERROR(found.error);
    version.tensors = std::make_shared<TensorFile>(scheduler_, caller_, key.name);
    return version.tensors->Read(root_ / found.entry, version.footprint);
  });
  if (status.ok()) status = version.tensors->Publish(before.tensors.get());
  if (!status.ok()) return {{0, Failed(version.status, status, &before)}};
  LogReady(version.status, start);
  const absl::MutexLock lock(mutex_);
  guarded_.push_back(version.tensors);
  return {{0, std::make_shared<const Version>(std::move(version))}};
}

void Catalog::Install(const ModelKey& key, Versions versions) {
  const Versions old = VersionsOf(key);
  if (key.kind == ModelStatus::Kind::kTensors) {
    const bool stays = !versions.empty() && versions.begin()->second->tensors != nullptr;
    if (!stays && !old.empty() && old.begin()->second->tensors != nullptr) {
      old.begin()->second->tensors->Withdraw();
    }
    const bool loading =
        !versions.empty() && versions.begin()->second->status.state == State::kLoading;
    scheduler_.parts().store.SetLoading(caller_.scope, key.name, loading);
  } else if (versions.empty()) {
    programs_.RemoveModel(caller_.scope, key.name);
  } else {
    std::vector<std::shared_ptr<const Program>> serving;
    for (const auto& [number, version] : versions) {
      if (version->program != nullptr) serving.push_back(version->program);
    }
    const ModelStatus highest = versions.rbegin()->second->status;
    const absl::Status status =
        programs_.PutModel(caller_.scope, key.name, std::move(serving), WhyNone(highest));
    if (!status.ok() && highest.state != State::kLoading && highest.state != State::kUnloaded) {
      versions = {{highest.model_version, Failed(highest, status, nullptr)}};
    }
  }
  for (const auto& [number, version] : versions) {
    const ModelStatus& status = version->status;
    if (status.error.ok() || (old.contains(number) && old.at(number) == version)) continue;
    Log(LogLevel::kError,
        absl::StrCat(Describe(status), " failed to load",
                     status.state == State::kReady ? ", and serves as it was: " : ": ",
                     status.error.message()));
  }
  for (const auto& [number, version] : old) {
    if (version->status.state != State::kReady) continue;
    if (versions.contains(number) && versions[number]->status.state == State::kReady) continue;
    Log(LogLevel::kInfo, Describe(version->status) + " unloaded");
  }
  const absl::MutexLock lock(mutex_);
  if (versions.empty()) {
    models_.erase(key);
  } else {
    models_[key] = std::move(versions);
  }
}

Catalog::Versions Catalog::VersionsOf(const ModelKey& key) const {
  const absl::MutexLock lock(mutex_);
  const auto it = models_.find(key);
  return it == models_.end() ? Versions() : it->second;
}

std::vector<ModelKey> Catalog::Keys(std::string_view name) const {
  std::vector<ModelKey> keys;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, versions] : models_) {
    if (name.empty() || key.name == name) keys.push_back(key);
  }
  return keys;
}

absl::Status Catalog::NoSuchModel(std::string_view name) const {
  const std::vector<ModelKey> keys = Keys("");
  std::vector<std::string_view> names;
  for (const ModelKey& key : keys) {
    if (names.empty() || names.back() != key.name) names.push_back(key.name);
  }
  return MakeError(absl::StatusCode::kNotFound, "MODEL_NOT_FOUND", name,
                   absl::StrCat("--model-dir has no model ", Quote(name), Suggest(name, names)));
}

std::vector<ModelStatus> Catalog::List() const {
  std::vector<ModelStatus> list;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, versions] : models_) {
    for (const auto& [number, version] : versions) {
      ModelStatus& status = list.emplace_back(version->status);
      if (version->tensors == nullptr || version->tensors->lost().ok()) continue;
      status.state = State::kFailed;
      if (status.error.ok()) status.error = version->tensors->lost();
    }
  }
  return list;
}

void Catalog::GuardFiles() {
  absl::ReleasableMutexLock copying(mutex_);
  const std::vector<std::shared_ptr<TensorFile>> files = guarded_;
  copying.Release();
  for (const std::shared_ptr<TensorFile>& file : files) {
    if (file->Guard()) continue;
    const absl::MutexLock lock(mutex_);
    std::erase(guarded_, file);
  }
}

}  // namespace tensord
