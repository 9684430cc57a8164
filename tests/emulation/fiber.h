#ifndef TENSORD_TESTS_EMULATION_FIBER_H_
#define TENSORD_TESTS_EMULATION_FIBER_H_

#include <cstddef>

namespace tensord::emulation {

// A stack on which a function can stop and go on later. Switching makes no system call, unlike
// swapcontext, since a test switches millions of times. Stays on one thread while it has a
// function.
class Fiber {
 public:
  Fiber();
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Runs `body` until it yields or returns. A function that was left waiting is dropped, without
  // unwinding.
  void Start(void (*body)(const void*), const void* argument);
  // Goes on from Yield.
  void Resume();
  // From within the function: makes Start or Resume return.
  void Yield();

  bool finished() const { return finished_; }

 private:
  static void Main(Fiber* fiber);

  std::byte* stack_;
  void* own_pointer_ = nullptr;
  void* caller_pointer_ = nullptr;
  void (*body_)(const void*) = nullptr;
  const void* argument_ = nullptr;
  bool finished_ = true;

  // For AddressSanitizer.
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] size_t caller_stack_bytes_ = 0;
};

}  // namespace tensord::emulation

#endif  // TENSORD_TESTS_EMULATION_FIBER_H_
