#include "server/store/programs.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "server/store/program.h"

namespace tensord {

// Counting on from the clock keeps versions from coming again after a restart.
Programs::Programs() : last_version_(absl::ToUnixMicros(absl::Now())) {}

absl::StatusOr<ProgramPtr> Programs::Find(const Scope& scope, std::string_view name) const {
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto space = spaces_.find(scope.space); space != spaces_.end()) {
      const auto it = space->second.find(name);
      if (it != space->second.end()) return it->second.program;
    }
  }
  return NotFound(scope, name);
}

uint64_t Programs::Put(const Scope& scope, ProgramPtr program) {
  const absl::MutexLock lock(mutex_);
  Entry& entry = spaces_[scope.space][program->name()];
  std::swap(entry.program, program);  // The old one is freed after the lock is released.
  return entry.version = ++last_version_;
}

absl::Status Programs::Remove(const Scope& scope, std::string_view name) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto removed = spaces_[scope.space].extract(name);
  lock.Release();
  return removed.empty() ? NotFound(scope, name) : absl::OkStatus();
}

std::vector<Programs::Entry> Programs::List(const Scope& scope) const {
  std::vector<Entry> entries;
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto space = spaces_.find(scope.space); space != spaces_.end()) {
      for (const auto& [name, entry] : space->second) entries.push_back(entry);
    }
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::string_view(entry.program->name()); });
  return entries;
}

absl::Status Programs::NotFound(const Scope& scope, std::string_view name) const {
  const std::vector<Entry> entries = List(scope);
  std::vector<std::string_view> names;
  for (const Entry& entry : entries) {
    if (names.size() < 1000) names.push_back(entry.program->name());
  }
  return MakeError(absl::StatusCode::kNotFound, "PROGRAM_NOT_FOUND", name,
                   absl::StrCat("there is no program ", Quote(name),
                                names.empty() ? ": none is loaded" : Suggest(name, names)));
}

}  // namespace tensord
