// Coroutines over the callbacks of devices, queues and gRPC, so that the life of a request reads
// from top to bottom. A coroutine goes on, after a wait, on the thread that ended the wait. If
// nothing had to wait it never leaves its thread, and a loop of such steps does not grow the stack.
#ifndef TENSORD_KERNELS_RUNTIME_TASK_H_
#define TENSORD_KERNELS_RUNTIME_TASK_H_

#include <atomic>
#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "kernels/runtime/workers.h"
#include "kernels/tensor/error.h"

namespace tensord {

// NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static): the
// language fixes these names.

// Where a waiter meets its result. Whichever comes second carries on.
template <typename T>
class Rendezvous {
 public:
  void Expect(std::coroutine_handle<> waiter) { waiter_ = waiter; }
  // Returns whether the waiter must suspend.
  bool Wait() {
    return !met_.load(std::memory_order_acquire) && !met_.exchange(true, std::memory_order_acq_rel);
  }
  void Set(T&& value) { value_.emplace(std::move(value)); }
  // This object may be gone by the time it returns.
  void Deliver() {
    if (met_.exchange(true, std::memory_order_acq_rel)) waiter_.resume();
  }
  T Take() { return *std::move(value_); }  // NOLINT(bugprone-unchecked-optional-access)

 private:
  std::coroutine_handle<> waiter_;
  std::atomic<bool> met_ = false;
  std::optional<T> value_;
};

// For a promise whose frame is allocated from those that its thread has just freed.
struct PooledFrame {
  static void* operator new(size_t bytes);  // NOLINT(misc-new-delete-overloads, cert-dcl54-cpp)
  static void operator delete(void* frame, size_t bytes);
};

// Starts when awaited, and must be awaited in the expression that makes it.
template <typename T>
class [[nodiscard]] Task {
 public:
  struct promise_type : PooledFrame {
    struct Final : std::suspend_always {
      void await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        self.promise().result.Deliver();
      }
    };

    Task get_return_object() {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() noexcept { return {}; }
    Final final_suspend() noexcept { return {}; }
    void return_value(T value) { result.Set(std::move(value)); }
    void unhandled_exception() { std::terminate(); }

    Rendezvous<T> result;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> waiter) {
    Rendezvous<T>& result = handle_.promise().result;
    result.Expect(waiter);
    handle_.resume();
    return result.Wait();
  }
  T await_resume() { return handle_.promise().result.Take(); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

// A coroutine that starts when called and that nobody awaits.
struct Detached {
  struct promise_type : PooledFrame {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

template <typename T, typename Start>
class [[nodiscard]] CallbackAwaiter {
 public:
  explicit CallbackAwaiter(Start start) : start_(std::move(start)) {}

  bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> waiter) {
    result_.Expect(waiter);
    start_([result = &result_](T value) {
      result->Set(std::move(value));
      result->Deliver();
    });
    return result_.Wait();
  }
  T await_resume() { return result_.Take(); }

 private:
  Start start_;
  Rendezvous<T> result_;
};

// `co_await Await<T>([&](auto done) { ... })` gives the T that `done` is called with, once.
template <typename T, typename Start>
CallbackAwaiter<T, Start> Await(Start start) {
  return CallbackAwaiter<T, Start>(std::move(start));
}

// `co_await MoveTo(workers)` carries on in the pool: for work too long for a thread of gRPC's or a
// device's.
class [[nodiscard]] MoveTo : public std::suspend_always {
 public:
  explicit MoveTo(Workers& workers) : workers_(workers) {}

  void await_suspend(std::coroutine_handle<> waiter) {
    workers_.Post([waiter] { waiter.resume(); });
  }

 private:
  Workers& workers_;
};

// NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

}  // namespace tensord

#define TD_CO_RETURN_IF_ERROR(expression)     \
  do {                                        \
    absl::Status td_status = (expression);    \
    if (!td_status.ok()) co_return td_status; \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TD_CO_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                    \
  if (!result.ok()) co_return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define TD_CO_ASSIGN_OR_RETURN(target, expression) \
  TD_CO_ASSIGN_OR_RETURN_INNER(TD_CONCAT(td_result_, __LINE__), target, expression)

#endif  // TENSORD_KERNELS_RUNTIME_TASK_H_
