#ifndef TENSORD_SERVER_SCHEDULE_LINE_H_
#define TENSORD_SERVER_SCHEDULE_LINE_H_

#include <deque>
#include <memory>

#include "server/schedule/admission.h"

namespace tensord {

// Lets runs that go side by side get their memory in order. A reply that is kept until the earlier
// ones have been sent then never holds what one of those waits for. Thread-safe; it is owned by a
// shared_ptr.
class Line : public std::enable_shared_from_this<Line> {
 public:
  // Both outlive it.
  Line(Admission& admission, Workers& workers) : admission_(admission), workers_(workers) {}

  // Gives the last place, which must be left sooner or later.
  uint64_t Join();
  bool IsFirst(uint64_t place) const;
  // As Admission::Admit, once `place` is the first, and then leaves. `granted` runs in the pool.
  void Admit(uint64_t place, const Admission::Request& request, Admission::Granted granted);
  // Any place may be left, and more than once.
  void Leave(uint64_t place);

 private:
  struct Place {
    bool left = false;
    absl::AnyInvocable<void() &&> ask;
  };

  // Lets the first place ask for its memory, if it waits to.
  void Advance();

  Admission& admission_;
  Workers& workers_;
  mutable absl::Mutex mutex_;
  std::deque<Place> places_ ABSL_GUARDED_BY(mutex_);
  uint64_t first_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_SCHEDULE_LINE_H_
