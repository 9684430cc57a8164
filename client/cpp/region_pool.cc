#include "client/cpp/region_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace tensord::client {
namespace {

constexpr size_t kMostRegions = 64;

// A child shares the buffers that it inherits, so their memory must not be used again.
uint64_t Forks() {
  static std::atomic<uint64_t> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork([] { ++forks; }, nullptr, nullptr);
  return forks;
}

uintptr_t Begin(std::span<const std::byte> bytes) {
  return reinterpret_cast<uintptr_t>(bytes.data());
}

uintptr_t End(std::span<const std::byte> bytes) { return Begin(bytes) + bytes.size(); }

}  // namespace

struct RegionPool::Region {
  ~Region() { munmap(mapping.data(), mapping.size()); }

  std::vector<std::span<const std::byte>>& claims(Use use) {
    return use == Use::kReading ? reading : writing;
  }

  uint64_t session = 0;
  std::string name;
  std::span<std::byte> mapping;
  bool pooled = false;
  bool lent = false;
  std::weak_ptr<const void> lease;
  std::vector<std::span<const std::byte>> reading;
  std::vector<std::span<const std::byte>> writing;
};

uint64_t RegionPool::session() const {
  const absl::MutexLock lock(mutex_);
  return session_;
}

void RegionPool::EndSession(uint64_t session) {
  const absl::MutexLock lock(mutex_);
  if (session != session_) return;
  ++session_;
  while (!idle_.empty()) Drop(idle_.back());
  dropped_.clear();
}

std::vector<std::string> RegionPool::TakeDropped() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(dropped_, {});
}

bool RegionPool::HasDropped() const {
  const absl::MutexLock lock(mutex_);
  return !dropped_.empty();
}

std::optional<Place> RegionPool::Take(size_t size) {
  const absl::MutexLock lock(mutex_);
  for (size_t i = idle_.size(); i-- > 0;) {
    const Region* const region = idle_[i];
    const size_t room = region->mapping.size();
    if (room < size || room / 2 > std::max(size, kSmallestRegion)) continue;
    std::erase(idle_, region);
    return Lease(*std::ranges::find_if(regions_, [&](auto& each) { return each.get() == region; }));
  }
  return std::nullopt;
}

bool RegionPool::MakeRoom(size_t size) {
  const absl::MutexLock lock(mutex_);
  size_t count = 1;
  uint64_t total = size;
  for (const std::shared_ptr<Region>& region : regions_) {
    if (!region->pooled) continue;
    ++count;
    total += region->mapping.size();
  }
  size_t surplus = 0;
  for (; count - surplus > kMostRegions || total > most_bytes_; ++surplus) {
    if (surplus == idle_.size()) return false;
    total -= idle_[surplus]->mapping.size();
  }
  for (; surplus > 0; --surplus) Drop(idle_.front());
  return true;
}

bool RegionPool::DropIdle() {
  const absl::MutexLock lock(mutex_);
  const bool any = !idle_.empty();
  while (!idle_.empty()) Drop(idle_.back());
  return any;
}

Place RegionPool::Adopt(uint64_t session, std::string name, std::span<std::byte> mapping,
                        bool pooled) {
  const auto region = std::make_shared<Region>();
  region->session = session;
  region->name = std::move(name);
  region->mapping = mapping;
  region->pooled = pooled;
  const absl::MutexLock lock(mutex_);
  regions_.push_back(region);
  return Lease(region);
}

std::optional<Place> RegionPool::Locate(std::span<const std::byte> bytes) const {
  const absl::MutexLock lock(mutex_);
  const Region* const region = Find(bytes);
  if (region == nullptr) return std::nullopt;
  const size_t offset = Begin(bytes) - Begin(region->mapping);
  return Place{region->session, region->name, offset,
               SharedBuffer(region->mapping.subspan(offset, bytes.size()), region->lease.lock())};
}

bool RegionPool::Claim(const Place& place, Use use) {
  const std::span<const std::byte> bytes = place.memory.bytes();
  const auto overlaps = [&](std::span<const std::byte> other) {
    return Begin(other) < End(bytes) && Begin(bytes) < End(other);
  };
  const absl::MutexLock lock(mutex_);
  auto& claims = Find(bytes)->claims(use);
  if (use == Use::kWriting && std::ranges::any_of(claims, overlaps)) return false;
  claims.push_back(bytes);
  return true;
}

void RegionPool::Settle(const Place& place, Use use) {
  const std::span<const std::byte> bytes = place.memory.bytes();
  const absl::MutexLock lock(mutex_);
  auto& claims = Find(bytes)->claims(use);
  claims.erase(std::ranges::find_if(claims, [&](std::span<const std::byte> claim) {
    return Begin(claim) == Begin(bytes) && End(claim) == End(bytes);
  }));
}

bool RegionPool::Lend(const Place& place, size_t size) {
  const absl::MutexLock lock(mutex_);
  Region& region = *Find(place.memory.bytes());
  if (size < kSmallestRegion || size < region.mapping.size() / 2) return false;
  size_t count = 1;
  uint64_t total = region.mapping.size();
  for (const std::shared_ptr<Region>& other : regions_) {
    if (!other->lent) continue;
    ++count;
    total += other->mapping.size();
  }
  region.lent = count <= kMostRegions / 2 && total <= most_bytes_ / 2;
  return region.lent;
}

Place RegionPool::Lease(const std::shared_ptr<Region>& region) {
  // The deleter outlives its call for as long as `Region::lease` does, so it lets go by itself.
  const std::shared_ptr<const void> lease(
      region.get(), [pool = weak_from_this(), held = region, forks = Forks()](const void*) mutable {
        const std::shared_ptr<Region> region = std::move(held);
        if (const std::shared_ptr<RegionPool> alive = pool.lock()) {
          alive->GiveBack(region, /*reusable=*/forks == Forks());
        }
      });
  region->lease = lease;
  return {region->session, region->name, 0, SharedBuffer(region->mapping, lease)};
}

void RegionPool::GiveBack(const std::shared_ptr<Region>& region, bool reusable) {
  const absl::MutexLock lock(mutex_);
  region->lent = false;
  if (reusable && region->pooled && region->session == session_ && region->reading.empty() &&
      region->writing.empty()) {
    idle_.push_back(region.get());
  } else {
    Drop(region.get());
  }
}

void RegionPool::Drop(const Region* region) {
  if (region->session == session_) dropped_.push_back(region->name);
  std::erase(idle_, region);
  std::erase_if(regions_, [&](const auto& each) { return each.get() == region; });
}

RegionPool::Region* RegionPool::Find(std::span<const std::byte> bytes) const {
  for (const std::shared_ptr<Region>& region : regions_) {
    if (Begin(region->mapping) <= Begin(bytes) && End(bytes) <= End(region->mapping)) {
      return region.get();
    }
  }
  return nullptr;
}

}  // namespace tensord::client
