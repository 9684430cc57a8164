#include "tests/emulation/fiber.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#define TENSORD_IF_ASAN(...) __VA_ARGS__
#else
#define TENSORD_IF_ASAN(...)
#endif

#ifndef __x86_64__
#error "Fibers switch stacks only on x86-64"
#endif

// Pushes the registers that a call preserves, stores the stack pointer in `*from`, and pops those
// of the stack `to`. `argument` is the first argument of a function that starts there.
extern "C" void TensordSwitchStack(void* argument, void** from, void* to);
asm(R"(
  .pushsection .text
  .globl TensordSwitchStack
  .hidden TensordSwitchStack
  .type TensordSwitchStack, @function
TensordSwitchStack:
  .irp name, rbp, rbx, r12, r13, r14, r15
  pushq %\name
  .endr
  movq %rsp, (%rsi)
  movq %rdx, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  popq %\name
  .endr
  ret
  .size TensordSwitchStack, . - TensordSwitchStack
  .popsection
)");

namespace tensord::emulation {
namespace {

// Room for a copy of the largest parameters, and for a sanitizer to write its report.
constexpr size_t kStackBytes = size_t{256} << 10;
constexpr size_t kGuardBytes = 4096;

// What TensordSwitchStack finds on a new stack.
struct FirstFrame {
  void* registers[6];
  void (*entry)(Fiber*);
  void* no_caller;
};

std::byte* MapStack() {
  void* memory = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, kGuardBytes, PROT_NONE) != 0) {
    std::perror("a fiber's stack");
    std::abort();
  }
  return static_cast<std::byte*>(memory) + kGuardBytes;
}

}  // namespace

Fiber::Fiber() : stack_(MapStack()) {}

Fiber::~Fiber() {
  TENSORD_IF_ASAN(ASAN_UNPOISON_MEMORY_REGION(stack_, kStackBytes));
  munmap(stack_ - kGuardBytes, kGuardBytes + kStackBytes);
}

void Fiber::Start(void (*body)(const void*), const void* argument) {
  TENSORD_IF_ASAN(if (!finished_) ASAN_UNPOISON_MEMORY_REGION(stack_, kStackBytes));
  body_ = body;
  argument_ = argument;
  finished_ = false;
  own_pointer_ = new (stack_ + kStackBytes - sizeof(FirstFrame)) FirstFrame{.entry = &Main};
  Resume();
}

void Fiber::Resume() {
  TENSORD_IF_ASAN(void* saved = nullptr);
  TENSORD_IF_ASAN(__sanitizer_start_switch_fiber(&saved, stack_, kStackBytes));
  TensordSwitchStack(this, &caller_pointer_, own_pointer_);
  TENSORD_IF_ASAN(__sanitizer_finish_switch_fiber(saved, nullptr, nullptr));
}

void Fiber::Yield() {
  TENSORD_IF_ASAN(void* saved = nullptr);
  TENSORD_IF_ASAN(__sanitizer_start_switch_fiber(&saved, caller_stack_, caller_stack_bytes_));
  TensordSwitchStack(nullptr, &own_pointer_, caller_pointer_);
  TENSORD_IF_ASAN(__sanitizer_finish_switch_fiber(saved, &caller_stack_, &caller_stack_bytes_));
}

// Never returns, so it has no local whose address is taken: its poison would stay on the stack.
void Fiber::Main(Fiber* fiber) {
  TENSORD_IF_ASAN(
      __sanitizer_finish_switch_fiber(nullptr, &fiber->caller_stack_, &fiber->caller_stack_bytes_));
  fiber->body_(fiber->argument_);
  fiber->finished_ = true;
  TENSORD_IF_ASAN(
      __sanitizer_start_switch_fiber(nullptr, fiber->caller_stack_, fiber->caller_stack_bytes_));
  TensordSwitchStack(nullptr, &fiber->own_pointer_, fiber->caller_pointer_);
}

}  // namespace tensord::emulation
