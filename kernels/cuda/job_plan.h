// Decides where each slot of a job lies and what crosses the bus. Allocates and calls nothing.
#ifndef TENSORD_KERNELS_CUDA_JOB_PLAN_H_
#define TENSORD_KERNELS_CUDA_JOB_PLAN_H_

#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "kernels/cuda/tuning.h"
#include "kernels/runtime/device.h"

namespace tensord::cuda {

// A job with more steps, slots or copies than this is too long to start on the caller's thread.
inline constexpr size_t kMostInlineCalls = 16;

struct JobPlan {
  // An offset into the mailbox, the pinned block of the job's seat; or none.
  static constexpr size_t kNoMail = SIZE_MAX;
  // An offset into a bulk job's workspace; or none, for memory that outlives the job.
  static constexpr size_t kApart = SIZE_MAX;

  enum class Place : uint8_t {
    kNowhere,   // The GPU does not touch it.
    kResident,  // An input that is on the GPU already.
    kOwn,       // GPU memory that the job allocates; an input is copied there.
    kPacked,    // A small input, in the one block that is copied from the mailbox for them all.
    kReused,    // Slot::reuses_input.
    kMapped,    // In the mailbox, which kernels reach across the bus.
  };
  struct SlotUse {
    Place place = Place::kNowhere;
    bool read = false;
    bool stays = false;     // It holds an output that is wanted on the GPU.
    bool reused = false;    // Another slot may take its memory over.
    size_t read_bytes = 0;  // By all the steps, with what they read again.
    size_t mail = kNoMail;
    size_t offset = kApart;
  };
  // Bytes that become one host buffer, for one output or for several that touch.
  struct Range {
    int slot = 0;
    size_t begin = 0;
    size_t bytes = 0;
    size_t mail = kNoMail;
  };

  bool quick = false;
  bool uses_libraries = false;
  bool recordable = false;  // A bulk job that is worth a graph, and short enough for one.
  bool brief = false;       // Worth the caller's wait.
  absl::InlinedVector<SlotUse, 6> slots;
  absl::InlinedVector<Range, 2> downloads;
  // For each output, its place in `downloads`, or -1.
  absl::InlinedVector<int, 4> download_of;
  Range packed;  // The part of the mailbox that holds the packed inputs.
  size_t scratch_bytes = 0;
  size_t gpu_bytes = 0;  // All that the job allocates there.
  // Without a workspace, each of these is allocated apart. The scratch memory takes all the rest.
  size_t packed_offset = kApart;
  size_t scratch_offset = kApart;
  size_t workspace_bytes = 0;
  // Whether any input or output is too large for the mailbox.
  bool large_uploads = false;
  bool large_downloads = false;
};

// Whether cuBLASLt or cuDNN should be asked to run the step.
bool WantsLibrary(const Step& step, const Tuning& tuning);

// A guess, from the rates of an H100, at whether this much is over within half the caller's spin.
bool IsBrief(size_t launches, size_t work_bytes, size_t copied_bytes, const Tuning& tuning);

JobPlan PlanJob(const Job& job, const Tuning& tuning);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_JOB_PLAN_H_
