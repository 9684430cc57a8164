#ifndef TENSORD_TESTS_STRESS_TSAN_ORIGINAL_H_
#define TENSORD_TESTS_STRESS_TSAN_ORIGINAL_H_

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "absl/base/config.h"

// The mangled name of Abseil's versioned namespace.
#define TENSORD_TEXT_OF(name) #name
#define TENSORD_TEXT(name) TENSORD_TEXT_OF(name)
#define TENSORD_MANGLED_ABSL "4absl12" TENSORD_TEXT(ABSL_OPTION_INLINE_NAMESPACE_NAME)

namespace tensord::tsan {

// A shared library's function that this program also defines.
template <typename Signature>
Signature* Original(const char* symbol) {
  void* found = dlsym(RTLD_NEXT, symbol);
  if (found == nullptr) {
    std::fprintf(stderr, "tests/stress/tsan does not fit these libraries: no %s\n", symbol);
    std::abort();
  }
  return reinterpret_cast<Signature*>(found);
}

}  // namespace tensord::tsan

#endif  // TENSORD_TESTS_STRESS_TSAN_ORIGINAL_H_
