#include "kernels/cuda/couriers.h"

#include <pthread.h>

#include <utility>

namespace tensord::cuda {

Couriers::Couriers(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Run(); });
}

Couriers::~Couriers() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.SignalAll();
  for (std::thread& thread : threads_) thread.join();
}

void Couriers::Deliver(Callback callback) {
  if (threads_.empty()) return std::move(callback)();
  // Signals under the lock: once the callback can run, its end may be the end of the device.
  const absl::MutexLock lock(mutex_);
  waiting_.push_back(std::move(callback));
  wake_.Signal();
}

void Couriers::Run() {
  pthread_setname_np(pthread_self(), "gpu-courier");
  for (;;) {
    absl::ReleasableMutexLock lock(mutex_);
    while (waiting_.empty() && !stopping_) wake_.Wait(&mutex_);
    if (waiting_.empty()) return;
    Callback callback = std::move(waiting_.front());
    waiting_.pop_front();
    lock.Release();
    std::move(callback)();
  }
}

}  // namespace tensord::cuda
