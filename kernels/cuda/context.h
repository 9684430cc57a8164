#ifndef TENSORD_KERNELS_CUDA_CONTEXT_H_
#define TENSORD_KERNELS_CUDA_CONTEXT_H_

#include <atomic>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/codegen/generated_kernels.h"
#include "kernels/cuda/completions.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/gpu_memory.h"
#include "kernels/cuda/graph_cache.h"
#include "kernels/cuda/libraries/libraries.h"
#include "kernels/cuda/pinned_memory.h"
#include "kernels/cuda/recordings.h"
#include "kernels/cuda/staging.h"
#include "kernels/cuda/tuning.h"

namespace tensord::cuda {

// The parts of one GPU that its jobs and transfers share.
struct Context {
  Context(Runtime& runtime, int ordinal, const Options& options, const Tuning& sizes,
          Accelerator* owner)
      : device(owner),
        tuning(sizes),
        workers(*options.workers),
        gpu(runtime, ordinal, options.hang_timeout),
        memory(gpu, completions, owner),
        pinned(gpu, tuning.pinned_bytes),
        staging(gpu, workers, tuning),
        generated(gpu, tuning),
        libraries(gpu, memory, staging),
        graphs(gpu),
        recordings(memory, tuning),
        completions(gpu, has_spare_cores() ? tuning.warm_spin : absl::Microseconds(200)) {}

  // With few, the GPU's own threads would only take them from requests.
  bool has_spare_cores() const { return workers.size() >= 6; }

  Accelerator* const device;
  const Tuning tuning;
  Workers& workers;
  Gpu gpu;
  GpuMemory memory;
  PinnedMemory pinned;
  Staging staging;
  GeneratedKernels generated;
  Libraries libraries;
  GraphCache graphs;
  Recordings recordings;

  std::atomic<uint64_t> uploaded_bytes = 0;
  std::atomic<uint64_t> downloaded_bytes = 0;
  std::atomic<uint64_t> peer_bytes = 0;

  // Last, so that its remaining callbacks run while the rest is still there.
  Completions completions;
};

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_CONTEXT_H_
