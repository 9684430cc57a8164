// A program as it was read, from a Graph message or an ONNX file. Free of protobuf.
#ifndef TENSORD_FORMATS_PROGRAM_SOURCE_H_
#define TENSORD_FORMATS_PROGRAM_SOURCE_H_

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/allowance.h"
#include "formats/tensor_header.h"
#include "kernels/graph/graph.h"

namespace tensord {

// How deep the bodies of if, loop and scan may lie within each other.
inline constexpr int kMaxBodyDepth = 16;

// What a program declares of an input or an output.
struct ValueSpec {
  static constexpr int64_t kAnySize = -1;

  std::string name;
  std::optional<DType> dtype;
  bool any_rank = true;
  Shape shape;
  std::vector<std::string> axis_names;  // None, or one for each axis; "" for an axis without.

  std::string_view AxisName(size_t axis) const {
    return axis < axis_names.size() ? axis_names[axis] : std::string_view();
  }
};

// Not copyable, since its graph points into it.
struct ProgramSource {
  // What a run may send. It is the graph's input of that number.
  struct Parameter {
    ValueSpec spec;
    int input = 0;
    bool has_default = false;  // That input is a constant or a ref.
  };
  // An input of the graph that is a resident tensor.
  struct Ref {
    int input = 0;
    TensorHeader header;
  };

  // A new entry of `constants`, not yet filled.
  absl::StatusOr<const Tensor*> AddConstant(DType dtype, Dims shape);

  Graph graph;
  std::vector<Parameter> parameters;
  std::vector<Ref> refs;
  std::vector<ValueSpec> outputs;  // None if they are not declared.

  // What the graph borrows.
  std::deque<Tensor> constants;
  std::shared_ptr<const void> text;
  // A reader adds what the source takes. Whoever makes a source gives this its budget.
  Allowance memory;
};

}  // namespace tensord

#endif  // TENSORD_FORMATS_PROGRAM_SOURCE_H_
