#ifndef TENSORD_SERVER_STORE_RESIDENT_H_
#define TENSORD_SERVER_STORE_RESIDENT_H_

#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "kernels/tensor/tensor.h"

namespace tensord {

// One version of a resident tensor, with its copies on other devices. A run keeps what it read
// even if the name is replaced. Thread-safe. A null Accelerator stands for the host.
class Resident {
 public:
  // `tensor` fills its buffer.
  Resident(Tensor tensor, uint64_t version) : tensor_(std::move(tensor)), version_(version) {}

  const Tensor& tensor() const { return tensor_; }
  uint64_t version() const { return version_; }

  // The tensor's own buffer or a replica, if one is at `place`; else null.
  BufferPtr At(const Accelerator* place) const;
  // Lets one run at a time copy the tensor to `place`. Calls `done(true)` if that is this run's
  // task, which it ends with FinishCopy; else `done(false)` once it is worth looking again.
  void ClaimCopy(const Accelerator* place, absl::AnyInvocable<void(bool) &&> done);
  // `replica` is null if there is none to keep.
  void FinishCopy(const Accelerator* place, BufferPtr replica);
  // Returns whether there was one.
  bool DropReplica(const Accelerator* place);

  // Counts time that a replica at `place` would have saved. Returns true, and starts again from
  // zero, once the total reaches `price`.
  bool Missed(const Accelerator* place, double seconds, double price);

 private:
  struct Replica {
    const Accelerator* place;
    BufferPtr buffer;
    double missed_seconds = 0;
    bool copying = false;
    std::vector<absl::AnyInvocable<void(bool) &&>> waiters;
  };

  Replica& ReplicaAt(const Accelerator* place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Tensor tensor_;
  const uint64_t version_;
  mutable absl::Mutex mutex_;
  std::vector<Replica> replicas_ ABSL_GUARDED_BY(mutex_);
};

using ResidentPtr = std::shared_ptr<Resident>;

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_RESIDENT_H_
