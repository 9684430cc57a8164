#include "kernels/cpu/fair_queue.h"

#include <algorithm>

namespace tensord::cpu {
namespace {

// A task that had the pool to itself, and so was not charged as it went, owes no more than this.
constexpr std::chrono::milliseconds kLargestCharge(50);
constexpr size_t kMostIdleClients = 256;

}  // namespace

void FairQueue::Add(uint64_t client, int work_class, Task task) {
  Client& owner = clients_[client];
  if (owner.unfinished++ == 0) {
    owner.id = client;
    owner.used = std::max(owner.used, floor_);
    active_.push_back(&owner);
  }
  Flow& flow = owner.flows[work_class];
  if (flow.unfinished++ == 0) {
    flow.client = &owner;
    flow.used = std::max(flow.used, owner.floor);
  }
  flow.tasks.push_back(std::move(task));
}

FairQueue::Flow* FairQueue::Next(bool begin_heavy, const Flow* running) {
  Flow* next = nullptr;
  for (Client* client : active_) {
    if (next != nullptr && next->client->used <= client->used) continue;
    for (Flow& flow : client->flows) {
      const bool may_begin = begin_heavy || &flow == client->flows.data();
      if (&flow != running && flow.paused.empty() && (flow.tasks.empty() || !may_begin)) continue;
      if (next == nullptr || next->client != client || flow.used < next->used) next = &flow;
    }
  }
  if (next != nullptr) {
    floor_ = std::max(floor_, next->client->used);
    next->client->floor = std::max(next->client->floor, next->used);
  }
  return next;
}

bool FairQueue::OwesLighter(const Flow& running) const {
  const ptrdiff_t lighter = &running - running.client->flows.data();
  return std::ranges::any_of(active_, [&](const Client* client) {
    return std::any_of(
        client->flows.begin(), client->flows.begin() + lighter, [&](const Flow& flow) {
          const bool is_owed = client == running.client ? flow.used < running.used
                                                        : client->used < running.client->used;
          return is_owed && (!flow.tasks.empty() || !flow.paused.empty());
        });
  });
}

void FairQueue::Charge(Flow& flow, Duration time) {
  time = std::min<Duration>(time, kLargestCharge);
  flow.used += time;
  flow.client->used = std::max(flow.client->used, floor_ - kLargestCharge) + time;
  // As if all had shared that time, or clients that come and go would keep passing one that stays.
  floor_ += time / std::ssize(active_);
}

void FairQueue::Finish(Flow& flow) {
  --flow.unfinished;
  if (--flow.client->unfinished != 0) return;
  std::erase(active_, flow.client);
  if (clients_.size() <= 2 * active_.size() + kMostIdleClients) return;
  absl::erase_if(clients_, [](const auto& entry) { return entry.second.unfinished == 0; });
}

}  // namespace tensord::cpu
