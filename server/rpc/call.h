// One call as its handler sees it: messages in, messages out, and a status. Free of gRPC, whose
// headers are slow to compile.
#ifndef TENSORD_SERVER_RPC_CALL_H_
#define TENSORD_SERVER_RPC_CALL_H_

#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/schedule/fair_count.h"
#include "server/schedule/request.h"

namespace tensord {

// No message of a stream is larger, so that a client with default limits can read it.
inline constexpr size_t kMaxStreamMessage = size_t{4} << 20;

// A handler may have one Read or AwaitBacklog under way at a time, and beside it one Write. The
// rest is thread-safe. Callbacks run once, on any thread, perhaps at once.
class Call {
 public:
  enum class Wait : uint8_t {
    // Nothing is under way: the client may take its time, and a drain ends the wait.
    kIdle,
    // The client owes bytes for which memory is held: the wait ends after --stall-timeout.
    kOwed,
  };
  // No message once the client has sent its last.
  using Received = absl::StatusOr<std::optional<absl::Cord>>;

  virtual ~Call() = default;

  virtual Caller& caller() = 0;
  // For one request of the call: the same caller, who also stops waiting at `deadline`.
  virtual std::shared_ptr<const Caller> CallerUntil(absl::Time deadline) = 0;
  // The value of an entry of the client's metadata; empty if there is none.
  virtual std::string_view Header(const char* key) const = 0;

  // After anything but a message, do not read again.
  virtual void Read(Wait wait, absl::AnyInvocable<void(Received) &&> done) = 0;
  // Lets the message for the next Read arrive while the handler works.
  virtual void ReadAhead() {}
  // Whether that has arrived, with at most `bytes`.
  virtual bool HasReadAhead(size_t /*bytes*/) { return false; }

  // Queues a message. What it refers to is let go once gRPC is done with it.
  virtual void Write(absl::Cord message) = 0;
  // The same for the last message, which then travels together with the status.
  virtual void WriteLast(absl::Cord message) = 0;
  // Waits until at most `bytes` are queued. Fails if the client is gone.
  virtual void AwaitBacklog(size_t bytes, absl::AnyInvocable<void(absl::Status) &&> done) = 0;

  // Counts the handler's present message, if that grew much when it was parsed.
  FairCount::Part& parsed() { return parsed_; }

 private:
  FairCount::Part parsed_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_CALL_H_
