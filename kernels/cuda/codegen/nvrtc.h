#ifndef TENSORD_KERNELS_CUDA_CODEGEN_NVRTC_H_
#define TENSORD_KERNELS_CUDA_CODEGEN_NVRTC_H_

#include <string>

#include "absl/status/statusor.h"

namespace tensord::cuda {

// Compiles a generated source to a cubin for `architecture`, such as 90. Needs no GPU, takes a good
// part of a second, and is thread-safe. NOT_FOUND if NVRTC is not installed or does not know the
// architecture; otherwise an error holds the compiler's log.
absl::StatusOr<std::string> CompileWithNvrtc(const std::string& source, int architecture);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_CODEGEN_NVRTC_H_
