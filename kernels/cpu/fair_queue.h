#ifndef TENSORD_KERNELS_CPU_FAIR_QUEUE_H_
#define TENSORD_KERNELS_CPU_FAIR_QUEUE_H_

#include <array>
#include <chrono>
#include <deque>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "kernels/runtime/thread_work.h"

namespace tensord::cpu {

// Decides what the pool does next: the work of the client that has had the least time, and of that
// client's classes the one that has had the least. Time spent idle earns nothing. Not thread-safe.
class FairQueue {
 public:
  using Task = absl::AnyInvocable<void() &&>;
  using Duration = std::chrono::nanoseconds;
  struct Paused;  // The pool's.
  struct Client;

  // One client's work of one class. What is paused goes on before anything new begins.
  struct Flow {
    Client* client = nullptr;
    Duration used{};
    int unfinished = 0;
    std::deque<Task> tasks;
    std::deque<Paused*> paused;
  };
  struct Client {
    uint64_t id = 0;
    Duration used{};
    Duration floor{};  // Where a flow that was idle starts.
    int unfinished = 0;
    std::array<Flow, kWorkClasses> flows;
  };

  void Add(uint64_t client, int work_class, Task task);
  // The flow whose turn it is, or null. `running` competes even if nothing of it waits. Unless
  // `begin_heavy`, only tasks of the lightest class may begin.
  Flow* Next(bool begin_heavy, const Flow* running = nullptr);
  // Whether a flow of a lighter class than `running` waits, and has had less time.
  bool OwesLighter(const Flow& running) const;
  void Charge(Flow& flow, Duration time);
  // A task of the flow has ended. The flow may be gone afterwards.
  void Finish(Flow& flow);

 private:
  absl::node_hash_map<uint64_t, Client> clients_;
  std::vector<Client*> active_;  // Those with unfinished tasks.
  Duration floor_{};             // Where a client that was idle starts.
};

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_FAIR_QUEUE_H_
