// Calls as streams of serialised messages. Only channel.cc reads gRPC's headers.
#ifndef TENSORD_CLIENT_CPP_CHANNEL_H_
#define TENSORD_CLIENT_CPP_CHANNEL_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"
#include "tensord/client.h"

namespace tensord::client {

class Routing;
class SharedMemory;

// When a call gives up.
struct Patience {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPollInterval{50};

  bool cancelled() const { return cancel != nullptr && cancel->load(std::memory_order_relaxed); }
  bool exhausted() const { return cancelled() || Clock::now() >= deadline; }

  Clock::time_point deadline = Clock::time_point::max();
  const std::atomic<bool>* cancel = nullptr;
};

// How gRPC says that a call ended.
struct Ending {
  Code code = Code::kOk;
  std::string message;
  std::string details;  // A serialised google.rpc.Status, or empty.
};

// One call, for one thread. It begins with a Write, and is cancelled if destroyed before Finish.
class Stream {
 public:
  virtual ~Stream() = default;

  // These two return false once the call has no more to take or give; Finish then says why.
  virtual bool Write(const absl::Cord& message, bool last) = 0;
  virtual bool Read(absl::Cord& message) = 0;
  // Only after Read has returned false.
  virtual Ending Finish() = 0;
  // From now on, a wait that outlasts this patience cancels the call.
  virtual void LimitWaits(const Patience& patience) = 0;
};

// Thread-safe.
class Channel {
 public:
  enum class State : uint8_t { kReady, kFailed, kSilent };

  // The options must have been checked: gRPC aborts on some bad ones.
  static std::shared_ptr<const Channel> Open(ConnectOptions options);
  virtual ~Channel() = default;

  virtual const ConnectOptions& options() const = 0;
  virtual Routing& routing() const = 0;
  // Null unless the options ask for it.
  virtual SharedMemory* shared_memory() const = 0;
  // Connects if need be, and waits until that has worked or failed, or patience has run out.
  virtual State AwaitConnection(const Patience& patience) const = 0;
  virtual std::unique_ptr<Stream> Start(const std::string& method, const Metadata& metadata,
                                        const Patience& patience) const = 0;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_CHANNEL_H_
