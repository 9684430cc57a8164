// One run of a plan and of the plans nested in it. Shared by execute.cc and control.cc.
#ifndef TENSORD_KERNELS_RUNTIME_EXECUTION_H_
#define TENSORD_KERNELS_RUNTIME_EXECUTION_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "kernels/runtime/execute.h"

namespace tensord {

// About what a buffer costs beside its elements.
inline constexpr size_t kBufferOverhead = 256;

// What the results of the segments before `segment` still take.
size_t HeldBytes(const Plan& plan, const Values& values, size_t segment);
// What a run takes while `binding` runs, beside the run's inputs.
size_t PeakBytes(const Binding& binding, const Device& device, size_t held_bytes);

class Execution {
 public:
  explicit Execution(const ExecutionContext& context) : context_(context) {}

  // As Execute.
  Task<absl::StatusOr<Tensors>> RunPlan(const Plan& plan, Values& values,
                                        std::shared_ptr<const Binding> first);

  // As ExecuteAtOnce.
  absl::Status RunAtOnce(const Plan& plan, const Values& values,
                         std::shared_ptr<const Binding> binding, Tensors& outputs);

  // `job` has its binding, to_host and the inputs that are not the binding's constants.
  Task<absl::StatusOr<Tensors>> RunJob(Job job);

  // Makes `tensor` a host tensor.
  Task<absl::Status> BringToHost(Tensor& tensor);

  const ExecutionContext& context() const { return context_; }

  const Plan* outermost = nullptr;
  // Of all loops and scans so far.
  int64_t iterations = 0;
  // When a loop next gives its thread to others.
  absl::Time yield_at = absl::InfiniteFuture();
  // The control-flow nodes around what runs now, kept only for an explanation.
  std::string within;
  size_t held_bytes = 0;  // Likewise: what earlier results take.

 private:
  Task<absl::Status> PrepareInputs(const Plan& plan, const Segment& segment, Values& values);
  absl::Status BeginJob(Job& job);
  absl::Status EndJob(JobResult& result);
  void Record(const std::shared_ptr<const Binding>& binding, const JobResult& result);

  const ExecutionContext& context_;
  absl::flat_hash_map<const Binding*, size_t> part_of_;
  // Of the job that is under way: for each output, the input's buffer that it may turn out to have,
  // which the caller keeps alive; and its binding, if that is to be explained.
  absl::InlinedVector<const Buffer*, 4> behind_;
  std::shared_ptr<const Binding> explained_;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_RUNTIME_EXECUTION_H_
