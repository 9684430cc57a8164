#ifndef TENSORD_KERNELS_GRAPH_BUILDER_H_
#define TENSORD_KERNELS_GRAPH_BUILDER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/graph/binding.h"
#include "kernels/graph/precision.h"

namespace tensord {

// A value, and what the client calls it.
struct Named {
  std::string_view name;
  View view;
};

// Runs a binding's steps on the calling thread. `slots` holds where each slot begins, on the host.
using Evaluator = absl::Status (*)(const Binding& binding, absl::Span<std::byte* const> slots);

struct BuildOptions {
  // Works out what depends only on constants. Without one, nothing can be.
  Evaluator evaluator = nullptr;
  bool optimize = true;  // Whether to fold, fuse and reuse memory.
  int64_t max_steps = 100000;
  // The binding will run on the CPU, and so may have primitives that only it has kernels for.
  bool host_only = false;
  Precision precision = Precision::kFloat32;
};

// Collects the primitives that operators lower to; the functions of lower/ are the words to do that
// in. Values are views, so an operator that only rearranges adds no step. Each slot is written by
// one step.
//
// The first error sticks, so that a lowering reads like its formula. After it no step is kept, and
// each function still returns a view of the right rank, whose sizes may be wrong or zero.
class Builder {
 public:
  explicit Builder(BuildOptions options = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  const BuildOptions& options() const { return options_; }

  // A loop whose length a client chooses must stop once this is false.
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  void Fail(absl::Status status);

  // Names the operator or node that the next steps come from.
  void set_origin(std::string_view origin) { origin_ = origin; }

  // All inputs come before anything else. `shape` has passed CheckedByteSize.
  View AddInput(DType dtype, Dims shape);

  // A host tensor that never changes.
  View AddConstant(const Tensor& tensor);
  // Copies the elements. Bindings are cached and their constants travel with each job, so a table
  // whose size a client chooses is better computed by steps; past 16 MiB in all, this fails.
  View AddConstant(DType dtype, Dims shape, const void* elements);
  // Of rank 0, by ConvertElement.
  View AddScalar(DType dtype, double value);
  // A flat int64 list.
  View AddInts(Dims values);

  // A dense value for a step to write. Fails if its size overflows or its rank is too high.
  View NewValue(DType dtype, Dims shape);

  // Sets the step's origin, and its work_bytes, if 0, to the size of its operands. Drops a step
  // that cannot fault and whose outputs are all empty, so that a kernel never meets one.
  void Emit(Step step);
  // A step with one new output, which it returns.
  View Emit(Primitive primitive, Views inputs, DType dtype, Dims shape, size_t work_bytes = 0);

  // The elements of a value that depends only on constants, such as a shape's.
  absl::StatusOr<Tensor> Evaluate(const View& x);

  // Makes the outputs dense, runs the passes and plans memory. An output that is `kept` (false past
  // the end) fills its slot, so that it never pins a larger buffer.
  absl::StatusOr<Binding> Finish(Views outputs, absl::Span<const bool> kept) &&;

 private:
  class Folder;

  void MakeOutputsDense(Views& outputs, absl::Span<const bool> kept);

  const BuildOptions options_;
  Binding binding_;
  std::string origin_;
  absl::Status status_;
  std::unique_ptr<Folder> folder_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_BUILDER_H_
