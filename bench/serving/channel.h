// A client of serialised messages, the same for the server and for the echo. Free of gRPC's
// headers. Every call has a deadline, and any failure throws std::runtime_error.
#ifndef TENSORD_BENCH_SERVING_CHANNEL_H_
#define TENSORD_BENCH_SERVING_CHANNEL_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace tensord::bench {

// One thread may write while another reads. Destroying an unfinished stream cancels it.
class Stream {
 public:
  virtual ~Stream() = default;

  // Returns false once the call has ended.
  virtual bool Write(const absl::Cord& message) = 0;
  virtual void WritesDone() = 0;
  // Nothing once the call has ended well.
  virtual std::optional<absl::Cord> Read() = 0;
  virtual void Cancel() = 0;
};

// One connection, with gRPC's default limits. Thread-safe.
class Channel {
 public:
  static std::unique_ptr<Channel> Open(const std::string& address);
  virtual ~Channel() = default;

  // Gives a failure's status instead of throwing.
  virtual absl::StatusOr<absl::Cord> TryCall(const char* method, const absl::Cord& request) = 0;
  absl::Cord Call(const char* method, const absl::Cord& request);

  // Keeps `in_flight` calls going until `on_reply` returns false, and finishes the rest.
  virtual void Flood(const char* method, const absl::Cord& request, int in_flight,
                     absl::FunctionRef<bool(absl::Cord)> on_reply) = 0;

  virtual std::unique_ptr<Stream> OpenStream(const char* method) = 0;
};

}  // namespace tensord::bench

#endif  // TENSORD_BENCH_SERVING_CHANNEL_H_
