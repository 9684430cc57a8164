// Admission's knowledge of who holds what: the quotas of spaces, and the shares of clients.
#include <algorithm>

#include "kernels/tensor/error.h"
#include "server/schedule/admission.h"

namespace tensord {

Admission::Space& Admission::SpaceOf(std::string_view name) {
  const auto [it, is_new] = spaces_.try_emplace(name, *this);
  if (is_new) {
    it->second.name = name;
    if (usage_ != nullptr) it->second.usage = &usage_->Of(name).bytes;
  }
  return it->second;
}

Admission::Client& Admission::ClientOf(const Caller* caller) {
  // No token's name has a slash.
  const std::string_view name = caller != nullptr ? caller->scope.space : std::string_view("/");
  const uint64_t id = caller != nullptr ? caller->client : 0;
  if (last_client_ == nullptr || last_client_->id != id || last_client_->small.space.name != name) {
    Space& space = SpaceOf(name);
    Client*& client = space.clients[id];
    if (client == nullptr) {
      if (space.spare.empty()) space.spare.push_back(&space.storage.emplace_back(*this, space));
      client = space.spare.back();
      space.spare.pop_back();
      client->id = id;
    }
    last_client_ = client;
  }
  last_client_->seen = true;
  // The server may act for a space without knowing its quota.
  if (id != 0) last_client_->small.space.quota = caller->scope.quota;
  return *last_client_;
}

void Admission::Sweep() {
  last_client_ = nullptr;
  for (auto& named : spaces_) {
    Space& space = named.second;
    absl::erase_if(space.clients, [&](const auto& entry) {
      Client& client = *entry.second;
      client.crowds = false;
      if (std::exchange(client.seen, false) || !client.idle()) return false;
      space.spare.push_back(&client);
      return true;
    });
  }
}

void Admission::Review(absl::Time now) {
  const Pool* large = Next(Kind::kLarge);
  const Pool* first = large != nullptr ? large : Next(Kind::kSmall);
  if (first == nullptr) return;
  std::vector<Client*> present;
  for (const auto& [name, space] : spaces_) {
    for (const auto& [id, client] : space.clients) {
      if (!client->idle()) present.push_back(client);
    }
  }
  size_t least = first->client->held();
  if (const Pool* small = Next(Kind::kSmall)) least = std::min(least, small->client->held());
  const size_t share = (limit_ - std::min(limit_, resident_ + small_share_)) / present.size();
  for (Client* client : present) client->crowds = client->held() > std::max(share, least);

  // A request for nearly all the memory would otherwise stop everybody until the longest run ends.
  // Others pass it only now and then, and not for ever, so that it does get its turn.
  const absl::Duration waited = now - first->queue.front().since;
  if (large == nullptr || waited < absl::Milliseconds(250) || waited > max_wait_ / 2) return;
  for (Client* client : present) {
    for (Pool& pool = client->large; !pool.queue.empty(); GrantFirst(pool)) {
      const size_t bytes = pool.queue.front().request.bytes;
      if (client->held() + bytes > share || !Fits(pool, bytes) || !FitsQuota(pool.space, bytes))
        break;
    }
  }
}

bool Admission::Crowds(const Caller& caller) {
  const absl::MutexLock lock(mutex_);
  if (waiting_ == 0) return false;
  const auto& clients = SpaceOf(caller.scope.space).clients;
  const auto it = clients.find(caller.client);
  return it != clients.end() && it->second->crowds;
}

size_t Admission::Headroom(size_t quota) { return std::max(size_t{1} << 20, quota / 16); }

bool Admission::FitsQuota(const Space& space, size_t bytes) {
  if (space.quota == 0) return true;
  // A space whose quota was lowered below what it keeps still has its headroom.
  return SaturatingAdd(
             std::min(space.kept(), space.ceiling() - Headroom(space.quota)) + space.running,
             bytes) <= space.ceiling();
}

absl::Status Admission::CouldEverFitQuota(const Space& space, size_t bytes) {
  const size_t room =
      std::max(space.ceiling() - std::min(space.ceiling(), space.kept()), Headroom(space.quota));
  if (bytes <= room) return absl::OkStatus();
  return LimitExceeded(
      "token-file",
      absl::StrCat("this needs ", FormatBytes(bytes), " of memory, but the token's quota of ",
                   FormatBytes(space.quota), " leaves ", FormatBytes(room),
                   ": its tensors and programs hold ", FormatBytes(space.kept())));
}

absl::Status Admission::CheckQuota(const Caller& caller, size_t bytes) {
  if (caller.scope.quota == 0) return absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  return CouldEverFitQuota(ClientOf(&caller).small.space, bytes);
}

Admission::Change::Change(Admission& admission, const Caller& caller) : admission_(admission) {
  const absl::MutexLock lock(admission_.mutex_);
  space_ = &admission_.ClientOf(&caller).small.space;
}

Admission::Change::~Change() {
  WillFree(0);
  const absl::MutexLock lock(admission_.mutex_);
  space_->promised -= promised_;
  admission_.Wake();
}

void Admission::Change::WillFree(size_t bytes) {
  const absl::MutexLock lock(admission_.mutex_);
  space_->lent += bytes - freed_;
  freed_ = bytes;
}

absl::Status Admission::Change::Check(size_t bytes) const {
  if (space_->quota == 0 || bytes <= freed_) return absl::OkStatus();
  const size_t before = space_->stored() + space_->promised;
  if (SaturatingAdd(before, bytes - freed_) <= space_->quota) return absl::OkStatus();
  return LimitExceeded("token-file",
                       absl::StrCat("the token's tensors and programs hold ", FormatBytes(before),
                                    ", and ", FormatBytes(bytes - freed_),
                                    " more would pass its quota of ", FormatBytes(space_->quota)));
}

absl::Status Admission::Change::CheckAdding(size_t bytes) const {
  const absl::MutexLock lock(admission_.mutex_);
  return Check(bytes);
}

absl::Status Admission::Change::WillAdd(size_t bytes) {
  const absl::MutexLock lock(admission_.mutex_);
  TD_RETURN_IF_ERROR(Check(bytes));
  promised_ = bytes - std::min(bytes, freed_);
  space_->promised += promised_;
  return absl::OkStatus();
}

}  // namespace tensord
