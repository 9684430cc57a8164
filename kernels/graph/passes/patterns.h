// What the passes that recognise formulas share. Each replaces only a formula's last step, so an
// intermediate that has another reader is still computed for it.
#ifndef TENSORD_KERNELS_GRAPH_PASSES_PATTERNS_H_
#define TENSORD_KERNELS_GRAPH_PASSES_PATTERNS_H_

#include <array>
#include <optional>
#include <vector>

#include "kernels/graph/passes/passes.h"
#include "kernels/graph/primitives/map_op.h"

namespace tensord {

// A view, a number, or both: a view of a constant float that is the same everywhere.
struct Operand {
  const View* view = nullptr;
  std::optional<double> number;
};

// A step that is one element-wise operation. Borrows from it.
struct Operation {
  // Of a commutative operation, the operand beside a number, and that number.
  std::optional<std::pair<const View*, double>> WithNumber() const;

  MapOp op;
  std::array<Operand, 3> operands;
};

// A binding's steps, and who writes and reads each value. A step may be replaced by one that writes
// the same slot.
class Patterns {
 public:
  explicit Patterns(Binding& binding);

  // The step whose one result `x` lies in, or null.
  Step* Writer(const View& x) const;
  // The same, if `x` is all of that result, in order.
  Step* Source(const View& x) const;
  // The same, if nothing else reads it.
  Step* OnlySource(const View& x) const;
  // The step that alone reads a step's one result, in whatever order; or null.
  Step* OnlyReader(const Step& step) const;
  int Uses(const View& x) const { return flow_.uses[x.slot]; }

  // Nothing if `step` is null or anything else.
  std::optional<Operation> AsOperation(const Step* step) const;
  // The same, if it is that one.
  std::optional<Operation> As(MapOp op, const Step* step) const;

 private:
  Operand Read(const View& x) const;

  std::vector<Step>& steps_;
  const Dataflow flow_;
  std::vector<int> last_reader_;  // By slot.
};

// Whether two views give the same elements in the same order.
bool SameElements(const View& a, const View& b);
// The same elements in another shape of the same size, if strides can say that. An axis of size 1
// gets the stride 0.
std::optional<View> InShape(const View& x, Dims shape);
// A dense result in another shape of the same size.
View WithShape(View y, Dims shape);

// `fused` takes the place of `last`, and is noted to do the work of that and of `parts`.
void Replace(Step& last, Step fused, const std::vector<Step*>& parts);

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PASSES_PATTERNS_H_
