#ifndef TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARIES_H_
#define TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARIES_H_

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu_memory.h"
#include "kernels/cuda/libraries/library_step.h"
#include "kernels/cuda/libraries/trials.h"
#include "kernels/cuda/staging.h"
#include "kernels/runtime/lru_cache.h"

namespace tensord::cuda {

// One GPU's cuBLASLt and cuDNN. Each is opened at its first use, and tried against the plain
// kernels at its first for each dtype. One that is absent, disagrees or fails costs a warning, and
// the plain kernels serve from then on. Thread-safe; a lane is used by one thread at a time.
class Libraries {
 public:
  struct Planned {
    LibraryStep step;
    std::shared_ptr<const LibraryCall> call;

    size_t scratch_bytes() const { return step.staged_bytes + call->workspace_bytes(); }
  };
  using LaunchStep = absl::FunctionRef<void(const Step&, const StepContext&)>;

  Libraries(Gpu& gpu, GpuMemory& memory, Staging& staging)
      : gpu_(gpu), memory_(memory), staging_(staging) {}
  ~Libraries();

  // For a step that SuitsLibrary, with its operands' addresses; nothing if the plain kernel should
  // run it. A first use waits for its trials in `lane`, perhaps for seconds.
  std::optional<Planned> Plan(const Step& step, const StepContext& context, bool spare_output,
                              Lane lane);

  // `context` has the planned scratch. Whatever the library leaves, all of the step if it fails,
  // goes to `launch`.
  void Run(const Planned& planned, const Step& step, const StepContext& context, Lane lane,
           LaunchStep launch);
  // The same, but a failure is only returned: in a lane that is recording it may be the capture's.
  absl::Status Enqueue(const Planned& planned, const StepContext& context, Lane lane,
                       LaunchStep launch);

 private:
  enum class Trust : uint8_t { kUntried, kTrusted, kRefused };
  struct Opened {
    bool tried = false;
    std::unique_ptr<Library> library;
  };
  struct Prepared {
    std::unique_ptr<LibraryCall> call;  // Null for a problem that the library does not take.
  };

  struct Verdict {
    std::atomic<Trust> trust = Trust::kUntried;
    Fusing fusing = Fusing::kNothing;  // Written before the trust is.
  };

  Verdict& VerdictOn(const Step& step);
  std::atomic<Trust>& TrustIn(const Step& step) { return VerdictOn(step).trust; }
  bool Trusted(const Step& step, Lane lane);
  void Refuse(const Step& step, const absl::Status& why);

  // UNIMPLEMENTED if the library does not take the step.
  absl::StatusOr<Planned> Prepare(const Step& step, const StepContext& context, bool spare_output,
                                  Fusing fusing, Lane lane);
  absl::Status TryAll(const Step& step, Fusing fusing, Lane lane);
  absl::Status Try(const Step& trial, Fusing fusing, Lane lane);

  Gpu& gpu_;
  GpuMemory& memory_;
  Staging& staging_;
  absl::Mutex trial_mutex_;
  // By Library::Kind. Written under the mutex, before any trust in the library is published.
  std::array<Opened, 2> opened_;
  // By LibraryUse, then by float dtype.
  std::array<std::array<Verdict, 4>, 4> verdicts_;
  LruCache<Prepared> prepared_{size_t{8} << 20};
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARIES_H_
