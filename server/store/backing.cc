// What a store does about its durable names.
#include "server/store/backing.h"

#include <algorithm>

#include "server/store/version.h"

namespace tensord {

absl::Status NoDataFolder() {
  return MakeError(absl::StatusCode::kFailedPrecondition, "NO_DATA_FOLDER", "",
                   "durable is set, but this server has no data folder (--data-dir) and keeps "
                   "everything in memory");
}

Task<absl::Status> SaveToDisk(Store& store, Store::Hold& promise, const Scope& scope,
                              absl::Span<Store::Write> writes,
                              absl::Span<const std::string_view> releases,
                              const Cancellation& cancellation, Reservation& memory) {
  TD_CO_ASSIGN_OR_RETURN(const std::vector<std::string_view> removals,
                         promise.Promise(scope, writes, releases));
  co_return co_await store.backing()->Save(scope, writes, removals, cancellation, memory);
}

Task<absl::StatusOr<int>> CommitDurably(Store& store, const Scope& scope,
                                        absl::Span<Store::Write> writes,
                                        absl::Span<const std::string_view> releases,
                                        const Cancellation& cancellation, Reservation& memory) {
  Store::Hold promise(store);
  TD_CO_RETURN_IF_ERROR(
      co_await SaveToDisk(store, promise, scope, writes, releases, cancellation, memory));
  co_return store.Commit(scope, writes, releases, &promise);
}

absl::Status Store::CheckDurable(absl::Span<const std::string_view> stored) const {
  if (backing_ == nullptr) return NoDataFolder();
  const auto temporary = std::ranges::find_if(stored, Scope::IsTemporary);
  if (temporary == stored.end()) return absl::OkStatus();
  return Invalid("durable is set, but ", Quote(*temporary), " goes when its stream ends; use a ",
                 "name that does not start with \"tmp/\"");
}

bool Store::AnyDurable(const Scope& scope, absl::Span<const std::string_view> names) {
  if (backing_ == nullptr) return false;
  const absl::ReaderMutexLock lock(mutex_);
  return std::ranges::any_of(names, [&](std::string_view name) {
    const Entry* entry = Find(scope, name);
    return entry != nullptr && entry->durable;
  });
}

absl::StatusOr<std::vector<std::string_view>> Store::Hold::Promise(
    const Scope& scope, absl::Span<Write> writes, absl::Span<const std::string_view> releases) {
  std::vector<std::string_view> removals;
  {
    const absl::MutexLock lock(store_.mutex_);
    for (Write& write : writes) {
      const Entry* entry = store_.Find(scope, write.name);
      const bool lives = entry != nullptr && (!entry->Expired() || !write.rows.empty());
      write.durable = write.durable || (lives && entry->durable);
      write.idle_seconds = write.idle_seconds.value_or(lives ? entry->idle_seconds : 0);
      write.version = NextVersion(store_.last_version_);
      if (!write.durable && entry != nullptr && entry->durable) removals.push_back(write.name);
    }
    for (const std::string_view name : releases) {
      const Entry* entry = store_.Find(scope, name);
      if (entry != nullptr && entry->durable) removals.push_back(name);
    }
    TD_ASSIGN_OR_RETURN(promised_, store_.Growth(scope, writes, releases));
    store_.promised_ += promised_;
  }
  std::ranges::sort(removals);
  removals.erase(std::ranges::unique(removals).begin(), removals.end());
  return removals;
}

void Store::StartLoads(const Reader& reader) {
  for (const Lookup& lookup : reader.lookups) {
    Entry* entry = Find(*reader.scope, lookup.name);
    if (entry == nullptr || !entry->unread || entry->loading || !entry->damage.ok() ||
        lookup.header_only || entry->Expired()) {
      continue;
    }
    entry->loading = true;
    backing_->Load(*reader.scope, lookup.name, entry->resident);
  }
}

void Store::FinishLoad(const Scope& scope, std::string_view name, uint64_t version,
                       absl::StatusOr<BufferPtr> buffer) {
  ResidentPtr placeholder;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  Entry* entry = Find(scope, name);
  if (entry == nullptr || entry->resident->version() != version) return;
  entry->loading = false;
  entry->damage = buffer.status();
  if (buffer.ok()) {
    Tensor tensor = entry->resident->tensor();
    tensor.buffer = *std::move(buffer);
    placeholder = std::exchange(entry->resident, std::make_shared<Resident>(tensor, version));
    entry->unread = false;
    if (entry->idle_seconds != 0) entry->Touch();
  }
  WakeReaders();
  // Any other failure is only for those who waited, and the next reader tries again.
  if (!absl::IsDataLoss(entry->damage)) entry->damage = absl::OkStatus();
}

std::map<std::string, std::vector<std::string>> Store::ExpiredOnDisk() const {
  std::map<std::string, std::vector<std::string>> expired;
  const absl::ReaderMutexLock lock(mutex_);
  if (expiring_ == 0) return expired;
  for (const auto& [space, names] : spaces_) {
    for (const auto& [name, entry] : names) {
      if (entry.durable && entry.Expired()) expired[space].push_back(name);
    }
  }
  return expired;
}

bool Store::IsExpired(const Scope& scope, std::string_view name) {
  const absl::ReaderMutexLock lock(mutex_);
  const Entry* entry = Find(scope, name);
  return entry != nullptr && entry->Expired();
}

bool Store::IsHeld(const Buffer& buffer) const {
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [space, names] : spaces_) {
    for (const auto& [name, entry] : names) {
      if (entry.held && entry.resident->tensor().buffer.get() == &buffer) return true;
    }
  }
  return false;
}

}  // namespace tensord
