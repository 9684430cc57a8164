#ifndef TENSORD_KERNELS_CUDA_COURIERS_H_
#define TENSORD_KERNELS_CUDA_COURIERS_H_

#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace tensord::cuda {

// Threads that run the callbacks of a busy GPU's jobs. A callback may send a reply, which takes
// longer than a short job. They are not the CPU pool's, for which a GPU must not wait. Thread-safe.
class Couriers {
 public:
  using Callback = absl::AnyInvocable<void() &&>;

  explicit Couriers(int threads);
  // Runs the callbacks that are left.
  ~Couriers();

  // Within this call, if there are no threads.
  void Deliver(Callback callback);

 private:
  void Run();

  absl::Mutex mutex_;
  absl::CondVar wake_;
  std::deque<Callback> waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_COURIERS_H_
