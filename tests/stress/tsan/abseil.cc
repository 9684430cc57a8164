// Shows TSan the locks of the prebuilt Abseil. These definitions are not exported, so they see only
// this program's calls: the locks within gRPC would order threads by chance, and hide races.
#include <sanitizer/tsan_interface.h>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "tests/stress/tsan/edges.h"

#define TENSORD_ORIGINAL(signature, prefix, name) \
  static const auto kOriginal = tensord::tsan::Original<signature>(prefix TENSORD_MANGLED_ABSL name)

namespace absl {
ABSL_NAMESPACE_BEGIN
namespace {

using synchronization_internal::KernelTimeout;

// TSan ignores what happens between a "pre" and its "post", such as one thread's evaluating the
// conditions that others wait for.
template <typename Lock>
bool Locking(Mutex* mutex, unsigned flags, Lock lock) {
  __tsan_mutex_pre_lock(mutex, flags);
  const bool result = lock();
  const bool failed = (flags & __tsan_mutex_try_lock) != 0 && !result;
  __tsan_mutex_post_lock(mutex, failed ? flags | __tsan_mutex_try_lock_failed : flags, 0);
  return result;
}

template <typename Unlock>
void Unlocking(Mutex* mutex, unsigned flags, Unlock unlock) {
  __tsan_mutex_pre_unlock(mutex, flags);
  unlock();
  __tsan_mutex_post_unlock(mutex, flags);
}

// For a wait under an exclusive lock.
template <typename Wait>
bool Waiting(Mutex* mutex, Wait wait) {
  Unlocking(mutex, 0, [] {});
  return Locking(mutex, 0, wait);
}

}  // namespace

void Mutex::lock() {
  TENSORD_ORIGINAL(void(Mutex*), "_ZN", "5Mutex4lockEv");
  Locking(this, 0, [&] { return kOriginal(this), true; });
}

bool Mutex::try_lock() {
  TENSORD_ORIGINAL(bool(Mutex*), "_ZN", "5Mutex8try_lockEv");
  return Locking(this, __tsan_mutex_try_lock, [&] { return kOriginal(this); });
}

void Mutex::lock_shared() {
  TENSORD_ORIGINAL(void(Mutex*), "_ZN", "5Mutex11lock_sharedEv");
  Locking(this, __tsan_mutex_read_lock, [&] { return kOriginal(this), true; });
}

void Mutex::unlock() {
  TENSORD_ORIGINAL(void(Mutex*), "_ZN", "5Mutex6unlockEv");
  Unlocking(this, 0, [&] { kOriginal(this); });
}

void Mutex::unlock_shared() {
  TENSORD_ORIGINAL(void(Mutex*), "_ZN", "5Mutex13unlock_sharedEv");
  Unlocking(this, __tsan_mutex_read_lock, [&] { kOriginal(this); });
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  TENSORD_ORIGINAL(
      bool(Mutex*, const Condition&, KernelTimeout), "_ZN",
      "5Mutex11AwaitCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutE");
  return Waiting(this, [&] { return kOriginal(this, cond, t); });
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  TENSORD_ORIGINAL(
      bool(Mutex*, const Condition&, KernelTimeout, bool), "_ZN",
      "5Mutex14LockWhenCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutEb");
  return Locking(this, write ? 0 : __tsan_mutex_read_lock,
                 [&] { return kOriginal(this, cond, t, write); });
}

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  TENSORD_ORIGINAL(
      bool(CondVar*, Mutex*, KernelTimeout), "_ZN",
      "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE");
  return Waiting(mutex, [&] { return kOriginal(this, mutex, t); });
}

void ReleasableMutexLock::Release() { std::exchange(mu_, nullptr)->unlock(); }

void Notification::Notify() {
  TENSORD_ORIGINAL(void(Notification*), "_ZN", "12Notification6NotifyEv");
  __tsan_release(&notified_yet_);
  kOriginal(this);
}

void Notification::WaitForNotification() const {
  TENSORD_ORIGINAL(void(const Notification*), "_ZNK", "12Notification19WaitForNotificationEv");
  kOriginal(this);
  (void)HasBeenNotified();  // Inline, so TSan sees its load.
}

bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  TENSORD_ORIGINAL(bool(const Notification*, Duration), "_ZNK",
                   "12Notification30WaitForNotificationWithTimeoutENS0_8DurationE");
  return kOriginal(this, timeout) && HasBeenNotified();
}

// A status is shared between threads by a count, whose last holder frees it.
void status_internal::StatusRep::Unref() const {
  const int32_t holders = ref_.fetch_sub(1, std::memory_order_acq_rel);
  if (holders == 1) delete this;
}

ABSL_NAMESPACE_END
}  // namespace absl
