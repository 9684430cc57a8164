// What the CPU's pool offers beyond Workers.
#ifndef TENSORD_KERNELS_CPU_POOL_H_
#define TENSORD_KERNELS_CPU_POOL_H_

#include <memory>

#include "absl/time/time.h"
#include "kernels/runtime/workers.h"

namespace tensord::cpu {

// The pool shares its time equally between clients (thread_work.h), and within one between the
// classes of work; only the tasks of one client and class start in order. A task that has had
// `time_slice` pauses at its next GiveWay, if another is owed the time.
std::unique_ptr<Workers> StartWorkers(int threads, absl::Duration time_slice);

// How long the task that this thread runs has been paused so far; zero outside a task.
absl::Duration TimePaused();

// As Workers::Post, which takes a task to be of the lightest class.
void PostWork(Workers& workers, size_t work_bytes, absl::AnyInvocable<void() &&> task);

}  // namespace tensord::cpu

#endif  // TENSORD_KERNELS_CPU_POOL_H_
