// NVIDIA's libraries are opened at run time, so that one binary serves machines that lack them.
#ifndef TENSORD_KERNELS_CUDA_SHARED_LIBRARY_H_
#define TENSORD_KERNELS_CUDA_SHARED_LIBRARY_H_

#include <string>

#include "absl/status/status.h"

namespace tensord::cuda {

// Is never closed.
class SharedLibrary {
 public:
  // Looks where the dynamic linker does, then in $CUDA_HOME/lib64 and /usr/local/cuda/lib64.
  explicit SharedLibrary(const std::string& file);

  // Null if it is missing, which status() then tells.
  void* Find(const char* symbol);
  // OK, or NOT_FOUND for the library or the first missing symbol.
  const absl::Status& status() const { return status_; }

 private:
  void* handle_ = nullptr;
  absl::Status status_;
};

}  // namespace tensord::cuda

// Declares a member that points at a function of the member `library`, with the type that the
// function's header gives it.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENSORD_IMPORT(member, function) \
  decltype(&::function) member = reinterpret_cast<decltype(&::function)>(library.Find(#function))
// NOLINTEND(bugprone-macro-parentheses)

#endif  // TENSORD_KERNELS_CUDA_SHARED_LIBRARY_H_
