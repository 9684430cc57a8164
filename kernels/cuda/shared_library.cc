#include "kernels/cuda/shared_library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace tensord::cuda {

SharedLibrary::SharedLibrary(const std::string& file) {
  constexpr int kMode = RTLD_NOW | RTLD_LOCAL;
  handle_ = dlopen(file.c_str(), kMode);
  if (handle_ != nullptr) return;
  const std::string why = dlerror();
  const char* const roots[] = {std::getenv("CUDA_HOME"), "/usr/local/cuda"};
  for (const char* root : roots) {
    if (root != nullptr) handle_ = dlopen(absl::StrCat(root, "/lib64/", file).c_str(), kMode);
    if (handle_ != nullptr) return;
  }
  status_ = absl::NotFoundError(why);
}

void* SharedLibrary::Find(const char* symbol) {
  void* address = handle_ != nullptr ? dlsym(handle_, symbol) : nullptr;
  if (address == nullptr) status_.Update(absl::NotFoundError(absl::StrCat("it lacks ", symbol)));
  return address;
}

}  // namespace tensord::cuda
