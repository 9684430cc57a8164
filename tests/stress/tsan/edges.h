#ifndef TENSORD_TESTS_STRESS_TSAN_EDGES_H_
#define TENSORD_TESTS_STRESS_TSAN_EDGES_H_

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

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

// Only their addresses count. Calls acquire the first and release the second, so they stay
// unordered.
inline char server_started;
inline char calls_ended;

// Hands `value` to another thread through code that TSan cannot see.
template <typename T>
T* Send(T value) {
  auto* sent = new T(std::move(value));
  __tsan_release(sent);
  return sent;
}

template <typename T>
std::unique_ptr<T> Receive(void* sent) {
  __tsan_acquire(sent);
  return std::unique_ptr<T>(static_cast<T*>(sent));
}

}  // namespace tensord::tsan

#endif  // TENSORD_TESTS_STRESS_TSAN_EDGES_H_
