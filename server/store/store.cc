#include "server/store/store.h"

#include <algorithm>
#include <chrono>

#include "absl/container/flat_hash_set.h"
#include "kernels/tensor/error.h"
#include "server/store/version.h"

namespace tensord {
namespace {

int64_t SteadyMillis() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

}  // namespace

bool Store::Entry::Expired() const {
  return idle_seconds != 0 && !held && !loading &&
         SteadyMillis() - last_use.load() > int64_t{idle_seconds} * 1000;
}

Store::Store(size_t max_tensors, Usage* usage)
    : max_tensors_(max_tensors), usage_(usage), last_version_(0) {}

void Store::Entry::Touch() { last_use = SteadyMillis(); }

Store::Entry* Store::Find(const Scope& scope, std::string_view name) {
  const auto space = spaces_.find(scope.SpaceOf(name));
  if (space == spaces_.end()) return nullptr;
  const auto it = space->second.find(name);
  return it == space->second.end() ? nullptr : &it->second;
}

Store::Entry* Store::FindShared(std::string_view name) {
  const auto space = spaces_.find(Scope::kShared);
  if (space == spaces_.end()) return nullptr;
  const auto it = space->second.find(name);
  return it == space->second.end() ? nullptr : &it->second;
}

bool Store::IsLoading(std::string_view space, std::string_view name) const {
  if (loading_.empty()) return false;
  const std::string_view file = name.substr(0, name.find('/'));
  return file != name && loading_.contains({std::string(space), std::string(file)});
}

// A name that the scope had before the folder did stays its own, so that no client can keep a
// model from loading, and no model takes a client's data away.
absl::Status Store::CheckRight(const Scope& scope, std::string_view name) {
  if (Scope::IsTemporary(name)) return absl::OkStatus();
  TD_RETURN_IF_ERROR(scope.CheckMayStore(name));
  if (scope.space == Scope::kShared ||
      (FindShared(name) == nullptr && !IsLoading(Scope::kShared, name))) {
    return absl::OkStatus();
  }
  const Entry* own = Find(scope, name);
  return own != nullptr && !own->Expired() ? absl::OkStatus() : Scope::IsShared(name);
}

absl::Status Store::CheckRights(const Scope& scope, absl::Span<const std::string_view> names) {
  const absl::ReaderMutexLock lock(mutex_);
  for (const std::string_view name : names) TD_RETURN_IF_ERROR(CheckRight(scope, name));
  return absl::OkStatus();
}

absl::Status Store::NotFound(const Scope& scope, std::string_view name) const {
  if (IsLoading(scope.SpaceOf(name), name) || IsLoading(Scope::kShared, name)) {
    return MakeError(
        absl::StatusCode::kUnavailable, "MODEL_LOADING", name,
        absl::StrCat("the tensors of ", Quote(name.substr(0, name.find('/'))),
                     " are still loading, so there is no ", Quote(name), " yet; try again later"));
  }
  // Among very many names, only the neighbours in order are candidates.
  constexpr size_t kEachWay = 100;
  std::vector<std::string_view> near;
  for (const std::string_view visible : {std::string_view(scope.SpaceOf(name)), Scope::kShared}) {
    const auto space = spaces_.find(visible);
    if (space == spaces_.end()) continue;
    const Space& names = space->second;
    auto it = names.lower_bound(name);
    for (size_t i = 0; i < kEachWay && it != names.begin(); ++i) --it;
    for (size_t i = 0; i < 2 * kEachWay && it != names.end(); ++i, ++it) {
      if (!it->second.Expired()) near.emplace_back(it->first);
    }
  }
  std::ranges::sort(near);
  near.erase(std::ranges::unique(near).begin(), near.end());
  return MakeError(absl::StatusCode::kNotFound, "TENSOR_NOT_FOUND", name,
                   absl::StrCat("there is no resident tensor ", Quote(name), Suggest(name, near)));
}

void Store::Retire(Entry& entry, Graveyard& graveyard) {
  --totals_.tensors;
  totals_.bytes -= entry.resident->tensor().bytes();
  if (entry.usage != nullptr) {
    entry.usage->bytes -= Usage::Cost(entry.resident->tensor().bytes());
    --entry.usage->tensors;
  }
  expiring_ -= entry.idle_seconds != 0;
  graveyard.push_back(std::move(entry.resident));
}

std::optional<absl::Status> Store::ReadLocked(const Scope& scope, absl::Span<Lookup> lookups) {
  for (Lookup& lookup : lookups) {
    Entry* entry = Find(scope, lookup.name);
    const bool unread =
        entry != nullptr && entry->unread && !lookup.header_only && !entry->Expired();
    if (unread && !entry->damage.ok()) return entry->damage;
    if (unread || (entry != nullptr && entry->held)) {
      // A reader that waits holds nothing that another writer would have to wait for.
      for (Lookup& other : lookups) other.found = nullptr;
      return std::nullopt;
    }
    if (entry == nullptr || entry->Expired()) entry = FindShared(lookup.name);
    if (entry == nullptr) return NotFound(scope, lookup.name);
    const uint64_t version = entry->resident->version();
    if (lookup.version != 0 && lookup.version != version) {
      return MakeError(absl::StatusCode::kAborted, "VERSION_MISMATCH", lookup.name,
                       absl::StrCat(Quote(lookup.name), " has version ", version, ", but version ",
                                    lookup.version, " was asked for"));
    }
    if (entry->idle_seconds != 0) entry->Touch();
    lookup.found = entry->resident;
  }
  return absl::OkStatus();
}

std::optional<absl::Status> Store::TryRead(const Scope& scope, absl::Span<Lookup> lookups) {
  const absl::ReaderMutexLock lock(mutex_);
  return ReadLocked(scope, lookups);
}

Task<absl::Status> Store::Read(const Scope& scope, absl::Span<Lookup> lookups, Workers& workers) {
  if (std::optional<absl::Status> status = TryRead(scope, lookups)) co_return *std::move(status);
  const auto wait = [&](auto done) {
    const auto post = [&workers, done](absl::Status status) {
      workers.Post([done, status = std::move(status)] { done(status); });
    };
    const absl::MutexLock lock(mutex_);
    if (std::optional<absl::Status> status = ReadLocked(scope, lookups)) return post(*status);
    waiting_.push_back({&scope, lookups, post});
    StartLoads(waiting_.back());
  };
  co_return co_await Await<absl::Status>(wait);
}

absl::Status Store::Hold::Take(const Scope& scope, absl::Span<const Write> writes,
                               absl::Span<const std::string_view> releases) {
  const absl::MutexLock lock(store_.mutex_);
  TD_ASSIGN_OR_RETURN(promised_, store_.Growth(scope, writes, releases));
  store_.promised_ += promised_;
  for (const Write& write : writes) {
    Entry* entry = store_.Find(scope, write.name);
    if (entry == nullptr || entry->Expired() ||
        entry->resident->tensor().buffer != write.tensor.buffer) {
      continue;
    }
    entry->held = true;
    entries_.push_back(entry);
  }
  return absl::OkStatus();
}

bool Store::Hold::Unshared(const Buffer& buffer) const {
  const absl::ReaderMutexLock lock(store_.mutex_);
  // Counting through a copy orders the readers' last accesses before what the caller does next.
  // Whoever has the version can still get its buffer, so that is counted second.
  return std::ranges::any_of(entries_, [&](const Entry* entry) {
    const BufferPtr& held = entry->resident->tensor().buffer;
    return held.get() == &buffer && ResidentPtr(entry->resident).use_count() == 2 &&
           BufferPtr(held).use_count() == 3;
  });
}

Store::Hold::~Hold() {
  const absl::MutexLock lock(store_.mutex_);
  store_.promised_ -= promised_;
  for (Entry* entry : entries_) entry->held = false;
  store_.WakeReaders();
}

// They read here and now, so that a run of updates cannot starve them.
void Store::WakeReaders() {
  for (Reader& reader : std::exchange(waiting_, {})) {
    if (std::optional<absl::Status> status = ReadLocked(*reader.scope, reader.lookups)) {
      std::move(reader.done)(*std::move(status));
    } else {
      waiting_.push_back(std::move(reader));
      StartLoads(waiting_.back());
    }
  }
}

absl::StatusOr<size_t> Store::Growth(const Scope& scope, absl::Span<const Write> writes,
                                     absl::Span<const std::string_view> releases) {
  for (const Write& write : writes) TD_RETURN_IF_ERROR(CheckRight(scope, write.name));
  for (const std::string_view name : releases) TD_RETURN_IF_ERROR(CheckRight(scope, name));
  size_t added = 0;
  for (const Write& write : writes) {
    const Entry* entry = Find(scope, write.name);
    added += entry == nullptr;
    // Only the model folder writes without asking the disk.
    if (entry != nullptr && entry->durable && write.version == 0) {
      return MakeError(absl::StatusCode::kFailedPrecondition, "NAME_TAKEN", write.name,
                       absl::StrCat("the name ", Quote(write.name),
                                    " belongs to a durable tensor; delete that, and reload"));
    }
  }
  if (added == 0) return added;
  const size_t before = totals_.tensors + promised_;
  size_t count = before + added;
  if (count <= max_tensors_ / 2) return added;
  const absl::flat_hash_set<std::string_view> distinct(releases.begin(), releases.end());
  for (const std::string_view name : distinct) count -= Find(scope, name) != nullptr;
  if (count > max_tensors_) {
    return LimitExceeded("max-tensors",
                         absl::StrCat("that would make ", count,
                                      " resident tensors, and the limit is ", max_tensors_));
  }
  const size_t own = usage_ != nullptr ? usage_->Of(scope.space).tensors.load() : 0;
  if (count <= before ||
      Usage::IsWithinShare(scope.space, own + (count - before), max_tensors_ - count)) {
    return added;
  }
  return LimitExceeded(
      "max-tensors", absl::StrCat("this token has ", own, " resident tensors, and the rest of the ",
                                  max_tensors_, " are kept for others"));
}

absl::StatusOr<int> Store::Commit(const Scope& scope, absl::Span<Write> writes,
                                  absl::Span<const std::string_view> releases, Hold* hold) {
  Graveyard graveyard;
  const absl::MutexLock lock(mutex_);
  if (hold != nullptr) {
    promised_ -= std::exchange(hold->promised_, 0);
  } else {
    TD_RETURN_IF_ERROR(Growth(scope, writes, releases).status());
  }

  int released = 0;
  for (const std::string_view name : releases) {
    Entry* entry = Find(scope, name);
    if (entry == nullptr) continue;
    released += !entry->Expired();
    Retire(*entry, graveyard);
    spaces_[scope.SpaceOf(name)].erase(std::string(name));
  }
  for (Write& write : writes) {
    Entry& entry = spaces_[scope.SpaceOf(write.name)][std::string(write.name)];
    if (entry.resident != nullptr) Retire(entry, graveyard);
    if (write.version == 0) write.version = NextVersion(last_version_);
    entry.resident = std::make_shared<Resident>(write.tensor, write.version);
    entry.idle_seconds = write.idle_seconds.value_or(entry.Expired() ? 0 : entry.idle_seconds);
    entry.Touch();
    entry.durable = write.durable;
    entry.unread = write.unread;
    entry.loading = false;
    entry.damage = absl::OkStatus();
    ++totals_.tensors;
    totals_.bytes += write.tensor.bytes();
    if (entry.usage == nullptr && usage_ != nullptr) entry.usage = &usage_->Of(scope.space);
    if (entry.usage != nullptr) {
      entry.usage->bytes += Usage::Cost(write.tensor.bytes());
      ++entry.usage->tensors;
    }
    expiring_ += entry.idle_seconds != 0;
  }
  return released;
}

std::vector<Store::Listing> Store::List(const Scope& scope, std::string_view prefix,
                                        std::string_view after, size_t limit) const {
  std::vector<Listing> listings;
  const absl::ReaderMutexLock lock(mutex_);
  for (const bool shared : {false, true}) {
    const auto space = spaces_.find(shared ? Scope::kShared : std::string_view(scope.space));
    if (space == spaces_.end()) continue;
    const Space& names = space->second;
    const size_t before = listings.size();
    for (auto it = after < prefix ? names.lower_bound(prefix) : names.upper_bound(after);
         it != names.end() && it->first.starts_with(prefix) && listings.size() - before < limit;
         ++it) {
      const Entry& entry = it->second;
      if (entry.Expired()) continue;
      listings.push_back({it->first, entry.resident, entry.idle_seconds, shared, entry.durable});
    }
    if (before == 0) continue;
    // The merge is stable, so of two with one name the scope's own is kept.
    std::ranges::inplace_merge(listings, listings.begin() + static_cast<ptrdiff_t>(before), {},
                               &Listing::name);
    listings.erase(std::ranges::unique(listings, {}, &Listing::name).begin(), listings.end());
  }
  if (listings.size() > limit) listings.resize(limit);
  return listings;
}

void Store::SetLoading(const Scope& scope, std::string_view file, bool loading) {
  const absl::MutexLock lock(mutex_);
  if (loading) {
    loading_.emplace(scope.space, file);
  } else {
    loading_.erase({scope.space, std::string(file)});
  }
}

void Store::DropSpace(const std::string& space) {
  Graveyard graveyard;
  const absl::MutexLock lock(mutex_);
  const auto it = spaces_.find(space);
  if (it == spaces_.end()) return;
  for (auto& [name, entry] : it->second) Retire(entry, graveyard);
  spaces_.erase(it);
}

void Store::Expire() {
  // The search shares the lock, so that readers go on during a long one.
  std::vector<std::pair<std::string, std::string>> expired;
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (expiring_ == 0) return;
    for (const auto& [space, names] : spaces_) {
      for (const auto& [name, entry] : names) {
        if (entry.Expired() && !entry.durable) expired.emplace_back(space, name);
      }
    }
  }
  for (const auto& [space, name] : expired) {
    Graveyard graveyard;
    const absl::MutexLock lock(mutex_);
    Entry* entry = Find({.space = space, .temp_space = space}, name);
    if (entry == nullptr || !entry->Expired() || entry->durable) continue;
    Retire(*entry, graveyard);
    spaces_[space].erase(name);
  }
}

bool Store::DropReplicas(const Accelerator* place) {
  bool any = false;
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [space, names] : spaces_) {
    for (const auto& [name, entry] : names) any |= entry.resident->DropReplica(place);
  }
  return any;
}

size_t Store::CostOf(const Scope& scope, absl::Span<const std::string_view> names) {
  const absl::flat_hash_set<std::string_view> distinct(names.begin(), names.end());
  size_t cost = 0;
  const absl::ReaderMutexLock lock(mutex_);
  for (const std::string_view name : distinct) {
    if (const Entry* entry = Find(scope, name))
      cost += Usage::Cost(entry->resident->tensor().bytes());
  }
  return cost;
}

Store::Totals Store::totals() const {
  const absl::ReaderMutexLock lock(mutex_);
  return totals_;
}

}  // namespace tensord
