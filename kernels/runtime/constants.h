// A plan's constants: computing more of them, and keeping copies on GPUs.
#ifndef TENSORD_KERNELS_RUNTIME_CONSTANTS_H_
#define TENSORD_KERNELS_RUNTIME_CONSTANTS_H_

#include <map>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/plan.h"
#include "kernels/runtime/task.h"

namespace tensord {

// A constant this small is part of each binding, where passes can see it. A larger one is an input.
inline constexpr size_t kSmallConstantBytes = 256;

// Computes the nodes of `order` that read only constants, such as the transposing of weights, and
// takes them out of it. Drops constants that nothing reads any more. Leaves a node alone if it
// fails, if its results are many times its operands' size, or once their work passes `budget`.
void FoldConstants(Plan& plan, std::vector<int>& order, const std::vector<int>& outputs,
                   size_t& budget);

// Thread-safe.
class ConstantReplicas {
 public:
  // The copy of a constant's buffer on `gpu`, made at its first use there.
  Task<absl::StatusOr<BufferPtr>> On(Accelerator& gpu, BufferPtr constant);

 private:
  absl::Mutex mutex_;
  std::map<std::pair<const Accelerator*, const Buffer*>, BufferPtr> copies_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_CONSTANTS_H_
