#ifndef TENSORD_SERVER_SHARED_SHARED_RUN_H_
#define TENSORD_SERVER_SHARED_SHARED_RUN_H_

#include <memory>
#include <string_view>
#include <vector>

#include "kernels/graph/binding.h"
#include "kernels/runtime/workers.h"
#include "server/shared/mapping.h"

namespace tensord {

// Bytes within a region.
struct SharedSpan {
  std::shared_ptr<const Mapping> mapping;
  std::string_view region;  // Borrowed from the request.
  size_t offset = 0;
  size_t size = 0;

  std::byte* data() const { return mapping->data() + offset; }
  // FAILED_PRECONDITION if the file has shrunk.
  absl::Status Check() const;
};

// The inputs and outputs of one run that lie in shared memory. The methods are listed in the order
// of their use.
class SharedRun {
 public:
  // Returns the input's number, for TensorHeader::shared.
  int AddInput(SharedSpan span);
  void AddOutput(size_t output, SharedSpan span);
  bool empty() const { return inputs_.empty() && outputs_.empty(); }
  // Fails if two outputs overlap.
  absl::Status Seal();

  // Lets the CPU work within the regions, where that is safe for `binding`, which is the whole run.
  void WorkInPlace(const Binding& binding);
  // The region's own memory for the input in that slot, or null if it must be copied.
  BufferPtr Borrow(int input, int slot, DType dtype) const;
  // Copies it to a host tensor of its size. `workers` help with a long copy.
  absl::Status Read(int input, const Tensor& into, Workers& workers) const;
  // For Job::output_memory.
  absl::Span<const BufferPtr> output_memory() const { return output_memory_; }

  size_t BytesToDeliver(const Tensors& outputs) const;
  // Copies to their regions the outputs that fit and are not there yet.
  void Deliver(const Tensors& outputs, Workers& workers) const;
  // Fails if a region has shrunk, and so nothing that the run found can be trusted.
  absl::Status Check() const;

  // The room that was given for an output, or null.
  const SharedSpan* RoomFor(size_t output) const;
  // The same, but null too if `tensor` does not fit.
  const SharedSpan* PlaceOf(size_t output, const Tensor& tensor) const;

 private:
  bool OverlapsAnOutput(const SharedSpan& span) const;

  std::vector<SharedSpan> inputs_;
  std::vector<SharedSpan> outputs_;  // By output; without a mapping for one that has no room.
  std::vector<const SharedSpan*> by_place_;  // Those that are not empty, by file and offset.
  std::vector<bool> may_race_;
  std::vector<BufferPtr> output_memory_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SHARED_SHARED_RUN_H_
