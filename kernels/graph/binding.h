// Primitives with every size fixed: what lowering produces and a device runs.
#ifndef TENSORD_KERNELS_GRAPH_BINDING_H_
#define TENSORD_KERNELS_GRAPH_BINDING_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/graph/primitive.h"
#include "kernels/tensor/tensor.h"

namespace tensord {

// An input of a step as the client knows it, for the message of a fault.
struct OperandLabel {
  std::string name;
  Shape shape;
  bool is_unsigned = false;
};

struct Step {
  Primitive primitive;
  std::vector<View> inputs;
  std::vector<View> outputs;
  std::string origin;                // The operator or node that it came from.
  std::vector<OperandLabel> labels;  // One for each input, on steps that can fault.
};

struct Slot {
  size_t bytes = 0;
  // An input slot of the same size whose memory this one may take over if it is writable; or -1.
  int reuses_input = -1;
};

// Steps run in order. Slots below `num_inputs` are the inputs; a run allocates the others, and
// keeps them all until its last step is done. Immutable once built.
struct Binding {
  int num_inputs = 0;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  // Dense. One may lie in an input's slot, and several in one slot.
  std::vector<View> outputs;

  size_t allocated_bytes = 0;  // Of the slots that are not inputs.
  size_t work_bytes = 0;       // Read and written by all the steps: the measure of cost.
};

// INVALID_ARGUMENT, in the same words for every device.
absl::Status DescribeFault(const Binding& binding, const Fault& fault);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_BINDING_H_
