#include "server/store/programs.h"

#include <algorithm>

#include "server/store/program.h"
#include "server/store/version.h"

namespace tensord {
namespace {

absl::Status NameTaken(std::string_view name, std::string_view by) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "NAME_TAKEN", name,
                   absl::StrCat("the name ", Quote(name), " belongs to ", by));
}

absl::Status OfFolder(std::string_view name) {
  return NameTaken(name, "a model of --model-dir; change or remove its files there, and reload");
}

int64_t NumberOf(const Programs::Entry& entry) { return entry.program->model_version(); }

absl::Status NoSuchVersion(std::string_view name, int64_t number,
                           const std::vector<Programs::Entry>& versions) {
  constexpr size_t kMostShown = 16;
  const size_t first = versions.size() - std::min(versions.size(), kMostShown);
  std::string numbers = first == 0 ? "" : "...";
  for (size_t i = first; i < versions.size(); ++i) {
    absl::StrAppend(&numbers, numbers.empty() ? "" : ", ", NumberOf(versions[i]));
  }
  return MakeError(absl::StatusCode::kNotFound, "PROGRAM_NOT_FOUND", name,
                   absl::StrCat("program ", Quote(name), " serves no version ", number,
                                " (it serves ", numbers, ")"));
}

}  // namespace

Programs::Programs(size_t max_programs, Usage* usage)
    : max_programs_(max_programs), usage_(usage), last_version_(0) {}

size_t Programs::CostOf(const Scope& scope, std::string_view name) const {
  const absl::ReaderMutexLock lock(mutex_);
  const Named* named = FindIn(scope.space, name);
  if (named == nullptr || named->of_folder || named->versions.empty()) return 0;
  return Usage::Cost(named->versions[0].program->bytes());
}

absl::Status Programs::CheckRoomLocked(const Scope& scope, std::string_view name) const {
  if (FindIn(scope.space, name) != nullptr) return absl::OkStatus();
  if (count_ < max_programs_) {
    const auto space = spaces_.find(scope.space);
    const size_t own = space != spaces_.end() ? space->second.size() : 0;
    if (Usage::IsWithinShare(scope.space, own + 1, max_programs_ - count_ - 1))
      return absl::OkStatus();
    return LimitExceeded("max-programs",
                         absl::StrCat("this token has ", own, " programs, and the rest of the ",
                                      max_programs_, " are kept for others; unload one"));
  }
  return LimitExceeded("max-programs", absl::StrCat("the limit of ", max_programs_,
                                                    " loaded programs is reached; unload one"));
}

absl::Status Programs::CheckRoom(const Scope& scope, std::string_view name) const {
  const absl::ReaderMutexLock lock(mutex_);
  return CheckRoomLocked(scope, name);
}

void Programs::Count(const Scope& scope, const Named& named, bool in) {
  for (const Entry& entry : named.versions) {
    const size_t cost = Usage::Cost(entry.program->bytes());
    count_ = in ? count_ + 1 : count_ - 1;
    if (usage_ != nullptr) usage_->Of(scope.space).bytes += in ? cost : -cost;
  }
}

const Programs::Named* Programs::FindIn(std::string_view space, std::string_view name) const {
  const auto names = spaces_.find(space);
  if (names == spaces_.end()) return nullptr;
  const auto it = names->second.find(name);
  return it == names->second.end() ? nullptr : &it->second;
}

absl::Status Programs::CheckRightLocked(const Scope& scope, std::string_view name) const {
  TD_RETURN_IF_ERROR(scope.CheckMayStore(name));
  if (const Named* own = FindIn(scope.space, name)) {
    return own->of_folder ? OfFolder(name) : absl::OkStatus();
  }
  return FindIn(Scope::kShared, name) == nullptr ? absl::OkStatus() : Scope::IsShared(name);
}

absl::Status Programs::CheckRight(const Scope& scope, std::string_view name) const {
  const absl::ReaderMutexLock lock(mutex_);
  return CheckRightLocked(scope, name);
}

absl::StatusOr<ProgramPtr> Programs::Find(const Scope& scope, std::string_view name,
                                          int64_t model_version) const {
  if (model_version < 0) {
    return Invalid("model_version is ", model_version, ", but must be 0 or more");
  }
  {
    const absl::ReaderMutexLock lock(mutex_);
    const Named* named = FindIn(scope.space, name);
    if (named == nullptr) named = FindIn(Scope::kShared, name);
    if (named != nullptr) {
      const std::vector<Entry>& versions = named->versions;
      if (versions.empty()) return named->why_none;
      if (model_version == 0) return versions.back().program;
      const auto it = std::ranges::find(versions, model_version, NumberOf);
      if (it == versions.end()) return NoSuchVersion(name, model_version, versions);
      return it->program;
    }
  }
  return NotFound(scope, name);
}

std::vector<Programs::Entry> Programs::List(const Scope& scope) const {
  std::vector<Entry> entries;
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto space = spaces_.find(scope.space); space != spaces_.end()) {
      for (const auto& [name, named] : space->second) {
        entries.insert(entries.end(), named.versions.begin(), named.versions.end());
      }
    }
    if (const auto shared = spaces_.find(Scope::kShared); shared != spaces_.end()) {
      for (const auto& [name, named] : shared->second) {
        if (FindIn(scope.space, name) != nullptr) continue;
        entries.insert(entries.end(), named.versions.begin(), named.versions.end());
      }
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::pair(std::string_view(entry.program->name()), NumberOf(entry));
  });
  return entries;
}

absl::StatusOr<uint64_t> Programs::Put(const Scope& scope, ProgramPtr program) {
  std::vector<Entry> replaced;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  TD_RETURN_IF_ERROR(CheckRightLocked(scope, program->name()));
  TD_RETURN_IF_ERROR(CheckRoomLocked(scope, program->name()));
  Named& named = spaces_[scope.space][program->name()];
  Count(scope, named, /*in=*/false);
  replaced.swap(named.versions);
  named.versions.push_back({std::move(program), NextVersion(last_version_)});
  Count(scope, named, /*in=*/true);
  return last_version_;
}

absl::StatusOr<uint64_t> Programs::Prepare(const Scope& scope, std::string_view name) {
  const absl::MutexLock lock(mutex_);
  TD_RETURN_IF_ERROR(CheckRightLocked(scope, name));
  TD_RETURN_IF_ERROR(CheckRoomLocked(scope, name));
  return NextVersion(last_version_);
}

void Programs::PutStored(const Scope& scope, std::string_view name,
                         absl::StatusOr<ProgramPtr> program, uint64_t version) {
  Named replaced;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  Named& named = spaces_[scope.space][name];
  Count(scope, named, /*in=*/false);
  replaced = std::exchange(named, {.why_none = program.status()});
  if (program.ok()) named.versions.push_back({*std::move(program), version});
  Count(scope, named, /*in=*/true);
}

absl::Status Programs::Remove(const Scope& scope, std::string_view name) {
  absl::ReleasableMutexLock lock(mutex_);
  TD_RETURN_IF_ERROR(CheckRightLocked(scope, name));
  const auto removed = spaces_[scope.space].extract(name);
  if (!removed.empty()) Count(scope, removed.mapped(), /*in=*/false);
  lock.Release();
  return removed.empty() ? NotFound(scope, name) : absl::OkStatus();
}

absl::Status Programs::PutModel(const Scope& scope, std::string_view name,
                                std::vector<ProgramPtr> versions, absl::Status why_none) {
  std::vector<Entry> replaced;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  const auto [it, is_new] = spaces_[scope.space].try_emplace(name);
  Named& named = it->second;
  if (!is_new && !named.of_folder) {
    return NameTaken(name, "a program that a client loaded; unload that, and reload");
  }
  named.of_folder = true;
  named.why_none = std::move(why_none);
  replaced.swap(named.versions);
  for (ProgramPtr& program : versions) {
    const auto kept = std::ranges::find(replaced, program, &Entry::program);
    named.versions.push_back(
        {std::move(program), kept == replaced.end() ? NextVersion(last_version_) : kept->version});
  }
  std::ranges::sort(named.versions, {}, NumberOf);
  return absl::OkStatus();
}

void Programs::RemoveModel(const Scope& scope, std::string_view name) {
  Space::node_type removed;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  Space& space = spaces_[scope.space];
  if (const auto it = space.find(name); it != space.end() && it->second.of_folder) {
    removed = space.extract(it);
  }
}

absl::Status Programs::NotFound(const Scope& scope, std::string_view name) const {
  const std::vector<Entry> entries = List(scope);
  std::vector<std::string_view> names;
  for (const Entry& entry : entries) {
    const std::string& known = entry.program->name();
    if (names.size() < 1000 && (names.empty() || names.back() != known)) names.push_back(known);
  }
  return MakeError(absl::StatusCode::kNotFound, "PROGRAM_NOT_FOUND", name,
                   absl::StrCat("there is no program ", Quote(name),
                                names.empty() ? ": none is loaded" : Suggest(name, names)));
}

}  // namespace tensord
