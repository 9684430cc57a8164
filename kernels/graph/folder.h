// Works out, while a binding is built, the values that depend only on constants.
#ifndef TENSORD_KERNELS_GRAPH_FOLDER_H_
#define TENSORD_KERNELS_GRAPH_FOLDER_H_

#include <vector>

#include "kernels/graph/builder.h"

namespace tensord {

class Folder {
 public:
  // Borrows the binding, which is still growing.
  Folder(const Binding& binding, const BuildOptions& options)
      : binding_(binding), options_(options) {}

  void AddConstant(int slot, const Tensor& tensor);

  // Returns true if `step` was cheap enough to be done now; Known then has its outputs. Otherwise
  // it must become the binding's next step.
  absl::StatusOr<bool> Offer(const Step& step);

  // The contents of a slot, computed now if they have to be.
  absl::StatusOr<BufferPtr> Demand(int slot);
  const Tensor& Known(int slot) const { return slots_[slot].value; }

 private:
  struct SlotState {
    bool derivable = false;
    bool needed = false;
    Tensor value;  // Without a buffer until it is known.
  };

  absl::Status Run(const Step& step);

  const Binding& binding_;
  const BuildOptions& options_;
  std::vector<SlotState> slots_;
  // Steps that could be done here but were not. Kernels trust checked indices, so while a check is
  // among these, nothing later is done.
  std::vector<size_t> pending_;
  bool check_is_pending_ = false;
  size_t offered_bytes_ = 0;
  size_t demanded_work_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_FOLDER_H_
