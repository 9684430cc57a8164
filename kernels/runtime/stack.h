// Moving the operands and results of loops, on the run's device.
#ifndef TENSORD_KERNELS_RUNTIME_STACK_H_
#define TENSORD_KERNELS_RUNTIME_STACK_H_

#include "kernels/runtime/execution.h"

namespace tensord {

// A dense tensor that fills its buffer, with x's elements and its axis `from` in place `to`.
Task<absl::StatusOr<Tensor>> Rearranged(Execution& execution, Tensor x, int from, int to);

// Collects one tensor from each turn of a loop.
class Stack {
 public:
  // Fails if its dtype or shape is not the first one's.
  Task<absl::Status> Push(Execution& execution, Tensor item);

  // What was pushed, along a new axis; the last first if `reversed`. If nothing was, `like` stands
  // for it.
  Task<absl::StatusOr<Tensor>> Finish(Execution& execution, int64_t axis, bool reversed,
                                      Tensor like);

 private:
  // Each turn's tensor is a buffer of its own, so they are joined into blocks as they come.
  Task<absl::Status> Pack(Execution& execution);

  int64_t count_ = 0;
  Tensor first_;  // Without a buffer.
  Tensors items_;
  Tensors blocks_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_STACK_H_
