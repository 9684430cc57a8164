// The CPU back end as `main` sees it.
#ifndef TENSORD_KERNELS_CPU_BACKEND_H_
#define TENSORD_KERNELS_CPU_BACKEND_H_

#include <memory>

#include "kernels/runtime/device.h"
#include "kernels/runtime/workers.h"

namespace tensord::cpu {

// How many threads the affinity mask and the cgroup's quota allow; at least 1.
int AvailableThreads();

// The pool's destructor runs the tasks that are still queued.
std::unique_ptr<Workers> StartWorkers(int threads);

// A job that costs less than a thread hand-over runs within Submit; any other runs on `workers`,
// which must outlive the device.
std::unique_ptr<Device> OpenDevice(Workers& workers);

// An Evaluator, for what depends only on constants.
absl::Status Evaluate(const Binding& binding, absl::Span<std::byte* const> slots);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_BACKEND_H_
