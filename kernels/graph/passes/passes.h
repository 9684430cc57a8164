// Rewrites of a binding in which each slot is still written by one step, and constants lie in any
// slot. They run in this order, each in time linear in the steps. A step that a pass leaves without
// readers is dropped after it, unless it can fault.
#ifndef TENSORD_KERNELS_GRAPH_PASSES_PASSES_H_
#define TENSORD_KERNELS_GRAPH_PASSES_PASSES_H_

#include <vector>

#include "kernels/graph/binding.h"

namespace tensord {

// Who writes and reads each slot, when it was made. Every vector is indexed by slot.
struct Dataflow {
  explicit Dataflow(const Binding& binding);

  std::vector<int> producer;  // A step, or -1 for an input or a constant.
  // How many inputs of steps, and outputs of the binding, lie in the slot.
  std::vector<int> uses;
  std::vector<const Tensor*> constant;  // Null if it is none.
};

// Notes in `into` that it now does the work of `merged` too, whose list it takes.
void NoteFusion(Step& into, Step& merged);

void DropDeadSteps(Binding& binding);

// A gather of rows and the reduction after it become one step.
void FuseGatherReduce(Binding& binding);
// GELU, layer and RMS normalisation, and attention, spelt out in steps, become one step each.
void FuseGelu(Binding& binding);
void FuseNormalization(Binding& binding);
void FuseAttention(Binding& binding);
// Attention between casts from a half float and back to it runs in that dtype. It rounds more, so
// it is only for programs whose precision permits that.
void NarrowAttention(Binding& binding);
// For the same programs: a residual's sum, its normalisation and the casts around them.
void FuseNormalizedSums(Binding& binding);
// A bias and an activation move into the matmul or convolution before them.
void FuseEpilogues(Binding& binding);
// A residual and a ReLU move into the packed convolution before them.
void FuseResiduals(Binding& binding);
// Element-wise steps merge into few.
void FuseMaps(Binding& binding);

// Moves the constants that are used to the end of the inputs. With `reuse`, lets values whose lives
// do not overlap share a slot, and steps work in place where they can. An output's slot is never
// larger than the value that it was made for. Sets `allocated_bytes` and `work_bytes`.
void PlanMemory(Binding& binding, bool reuse);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PASSES_PASSES_H_
