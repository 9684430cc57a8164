#include "kernels/runtime/thread_work.h"

#include <utility>

// None of this is inline: a coroutine could otherwise keep one thread's address on the next.
namespace tensord {
namespace {

struct ThreadWork {
  uint64_t client = 0;
  void (*give_way)() = nullptr;
  const Cancellation* cancellation = nullptr;
};

ThreadWork& Mine() {
  thread_local ThreadWork work;
  return work;
}

}  // namespace

void WorkFor(uint64_t client) { Mine().client = client; }
uint64_t WorkingFor() { return Mine().client; }

void SetGiveWay(void (*give_way)()) { Mine().give_way = give_way; }

void GiveWay() {
  if (Mine().give_way != nullptr) Mine().give_way();
}

absl::Status Checkpoint() {
  GiveWay();
  return Mine().cancellation != nullptr ? Mine().cancellation->status() : absl::OkStatus();
}

Interruptible::Interruptible(const Cancellation& cancellation)
    : outer_(std::exchange(Mine().cancellation, &cancellation)) {}

Interruptible::~Interruptible() { Mine().cancellation = outer_; }

}  // namespace tensord
