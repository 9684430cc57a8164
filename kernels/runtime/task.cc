#include "kernels/runtime/task.h"

#include <array>
#include <new>

// Not inline: a coroutine could otherwise keep one thread's address on the next.
namespace tensord {
namespace {

// ASan should see every frame come and go.
#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kSizes = 0;
#else
constexpr size_t kSizes = 32;
#endif
constexpr size_t kUnit = 256;

// The frames that this thread freed last, by size. A run's frames are too large for the
// allocator's quick path.
struct SpareFrames {
  struct Stack {
    std::array<void*, 3> frames;
    size_t count;
  };

  ~SpareFrames() {
    for (Stack& stack : by_size) {
      while (stack.count != 0) ::operator delete(stack.frames[--stack.count]);
    }
  }

  std::array<Stack, kSizes + 1> by_size{};
};

SpareFrames& Spares() {
  thread_local SpareFrames spares;
  return spares;
}

}  // namespace

void* PooledFrame::operator new(size_t bytes) {
  const size_t size = bytes / kUnit;
  if (size + 1 > kSizes) return ::operator new(bytes);
  SpareFrames::Stack& stack = Spares().by_size[size];
  return stack.count != 0 ? stack.frames[--stack.count] : ::operator new((size + 1) * kUnit);
}

void PooledFrame::operator delete(void* frame, size_t bytes) {
  if (const size_t size = bytes / kUnit; size + 1 <= kSizes) {
    if (SpareFrames::Stack& stack = Spares().by_size[size]; stack.count < stack.frames.size()) {
      stack.frames[stack.count++] = frame;
      return;
    }
  }
  ::operator delete(frame);
}

}  // namespace tensord
