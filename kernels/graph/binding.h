// Primitives with every size fixed: what lowering produces and a device runs.
#ifndef TENSORD_KERNELS_GRAPH_BINDING_H_
#define TENSORD_KERNELS_GRAPH_BINDING_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/graph/memo.h"
#include "kernels/graph/primitive.h"
#include "kernels/graph/primitives/check.h"
#include "kernels/tensor/tensor.h"

namespace tensord {

using Views = std::vector<View>;

// An input of a step as the client knows it, for the message of a fault.
struct OperandLabel {
  std::string name;
  Shape shape;
  bool is_unsigned = false;
  // For a check: how the message goes on after "ids[3] is 7, but ", and the error's reason.
  std::string rule;
  std::string_view reason;
};

struct Step {
  Primitive primitive;
  Views inputs;
  Views outputs;
  std::string origin;                // The operator or node that it came from.
  std::vector<OperandLabel> labels;  // One for each input, on steps that can fault.
  // What it costs, as the bytes that could be moved in that time.
  size_t work_bytes = 0;
  // Bit i: the kernel also works if outputs[0] is the very memory of inputs[i].
  uint32_t overwritable = 0;
  // The origins of the steps that a pass merged into this one.
  std::vector<std::string> fused;
  Memo memo;
};

struct Slot {
  size_t bytes = 0;
  // An input slot of the same size whose memory this one may take over if it is writable; or -1.
  int reuses_input = -1;
};

// A slot whose contents were known when the binding was made. In host memory.
struct Constant {
  int slot = 0;
  Tensor tensor;
};

// Steps run in order. Slots below `num_inputs` are the inputs; a run allocates the others, and
// keeps them all until its last step is done. Immutable once built.
struct Binding {
  int num_inputs = 0;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  // Dense. One may lie in an input's slot, and several in one slot.
  Views outputs;

  size_t allocated_bytes = 0;  // Of the slots that are not inputs.
  size_t work_bytes = 0;       // Of all the steps.

  // These are the last of the inputs, in order; a job lists them like any other.
  std::vector<Constant> constants;
};

// Which input a fault of `step` lies in: its ids, or else its offsets.
int FaultedInput(const Step& step, bool in_ids);

// INVALID_ARGUMENT, in the same words for every device.
absl::Status DescribeFault(const Binding& binding, const Fault& fault);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_BINDING_H_
