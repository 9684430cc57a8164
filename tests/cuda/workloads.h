// Blocking calls to an Accelerator, and small jobs whose results are easy to work out.
#ifndef TENSORD_TESTS_CUDA_WORKLOADS_H_
#define TENSORD_TESTS_CUDA_WORKLOADS_H_

#include <cstdint>
#include <future>
#include <vector>

#include "kernels/runtime/device.h"

namespace tensord::testing {

using Ints = std::vector<int32_t>;
using PendingBuffer = std::future<absl::StatusOr<BufferPtr>>;

std::future<JobResult> Start(Device& device, Job job);
PendingBuffer StartImport(Accelerator& device, BufferPtr source);
PendingBuffer StartDownload(Accelerator& device, BufferPtr source, size_t offset, size_t bytes);
// Allocates, writes `source` in pieces of `piece` bytes, and finishes.
absl::StatusOr<BufferPtr> WriteInPieces(Accelerator& device, const Buffer& source, size_t piece);
PendingBuffer StartFinish(Accelerator& device, BufferPtr buffer);

// Below 2^30, and different for each seed and place.
Ints SeededInts(size_t count, uint32_t seed);
Ints Plus(Ints values, int32_t amount);
// Of rank 1 unless a shape is given.
Tensor HostTensor(const Ints& values, Shape shape = {});
// A copy on `device`.
absl::StatusOr<Tensor> Resident(Accelerator& device, Tensor tensor);
// From the host or from any GPU.
absl::StatusOr<Ints> Read(const Tensor& tensor);
// OK, or an error that names the first difference.
absl::Status Compare(const Tensor& tensor, const Ints& expected);
absl::Status Compare(const JobResult& result, const Ints& expected);

View IntView(int slot, Shape shape, int64_t offset = 0);
// x + steps, one step at a time, in x's place if the device may.
Job AddJob(Tensor x, int steps = 1, bool to_host = true);
// The rows of `w` that `ids` choose.
Job LookupJob(Tensor w, Tensor ids, bool to_host = true);
// Such a lookup, plus `steps`, one step at a time and through slots of its own.
Job ModelJob(Tensor w, Tensor ids, int steps, bool to_host = true);
Ints LookUp(const Ints& w, size_t width, const Ints& ids);

}  // namespace tensord::testing

#endif  // TENSORD_TESTS_CUDA_WORKLOADS_H_
