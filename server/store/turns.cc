#include "server/store/turns.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tensord {

struct Turns::Ticket {
  Turns* turns;
  std::vector<std::string> keys;
  size_t queues_ahead = 0;  // In which it is not yet the front.
  absl::AnyInvocable<void(Turn) &&> granted;
};

void Turns::Leave::operator()(Ticket* ticket) const {
  ticket->turns->Release(*ticket);
  delete ticket;
}

void Turns::Take(const Scope& scope, absl::Span<const std::string_view> names,
                 absl::AnyInvocable<void(Turn) &&> granted) {
  auto* ticket = new Ticket{.turns = this};
  for (const std::string_view name : names) {
    // The runs of a stream, which alone see its temporary names, go one at a time anyway.
    if (Scope::IsTemporary(name)) continue;
    ticket->keys.push_back(absl::StrCat(scope.space.size(), ":", scope.space, name));
  }
  std::ranges::sort(ticket->keys);
  ticket->keys.erase(std::ranges::unique(ticket->keys).begin(), ticket->keys.end());
  {
    const absl::MutexLock lock(mutex_);
    for (const std::string& key : ticket->keys) {
      std::deque<Ticket*>& queue = queues_[key];
      ticket->queues_ahead += !queue.empty();
      queue.push_back(ticket);
    }
    if (ticket->queues_ahead != 0) {
      ticket->granted = std::move(granted);
      return;
    }
  }
  std::move(granted)(Turn(ticket));
}

void Turns::Release(Ticket& ticket) {
  const absl::MutexLock lock(mutex_);
  for (const std::string& key : ticket.keys) {
    const auto queue = queues_.find(key);
    queue->second.pop_front();
    if (queue->second.empty()) {
      queues_.erase(queue);
    } else if (Ticket* next = queue->second.front(); --next->queues_ahead == 0) {
      workers_.Post(
          [next, granted = std::move(next->granted)]() mutable { std::move(granted)(Turn(next)); });
    }
  }
}

}  // namespace tensord
