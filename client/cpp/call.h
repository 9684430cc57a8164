// One call of the client with all its attempts: its deadline, its retries and its errors.
#ifndef TENSORD_CLIENT_CPP_CALL_H_
#define TENSORD_CLIENT_CPP_CALL_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/channel.h"
#include "client/cpp/routing.h"
#include "google/protobuf/message_lite.h"

namespace tensord::client {

inline constexpr std::string_view kHealthMethod = "/grpc.health.v1.Health/Check";

// The server has ended the call that held a region of shared memory, and nothing ran.
inline constexpr std::string_view kRegionNotFound = "REGION_NOT_FOUND";

enum class Effect : uint8_t { kReads, kChanges };

class Call {
 public:
  using Message = google::protobuf::MessageLite;

  // `method` is one of TensorService, or a whole path. The channel and the options must outlive it.
  Call(const Channel& channel, std::string_view method, Effect effect, const CallOptions& options);
  // Another step of what `earlier` is part of, with the same deadline.
  Call(const Call& earlier, std::string_view method, Effect effect);

  const Channel& channel() const { return channel_; }

  // Runs `attempt`, which talks through the methods below, until it succeeds or may not be run
  // again. `restart` undoes what the last attempt did on this side, or returns false.
  Status Attempt(absl::FunctionRef<Status()> attempt, absl::FunctionRef<bool()> restart);
  // The whole of a call that has one message each way. It may be used again, for the next page.
  Status Unary(const Message& request, Message& reply);

  // A call goes to the replica of the routing key, unless one of these frees it first. The second
  // may ask the server, so it belongs within an attempt.
  void Spread() { needs_key_ = false; }
  void SpreadIfPossible(const v1::RunRequest& run);
  // After it has succeeded. May ask the server which instance it is.
  void NoteStored(const std::vector<Name>& names, bool expires = false);

  // False if the call has ended; Receive or Finish then says why.
  bool Send(const Message& message, bool last);
  // Fails if the call ends instead.
  Status Receive(Message& message);
  // Fails if a message comes instead.
  Status Finish();

  // A question beside the caller's, within the same deadline. It has one attempt.
  Status Ask(std::string_view method, bool needs_key, Message& reply) const;
  // One message each way, for a call that serves many others in turn. It has no retries, and ends
  // if `served` gives up meanwhile.
  Status Converse(const Call& served, const Message& request, Message& reply);

  void Report(const Progress& progress) const;
  // Fails once the deadline has passed, or the call has been cancelled.
  Status CheckPatience() const;

 private:
  std::string AskInstance() const;
  Metadata Headers() const;
  Status Connect();
  Status Ended();
  Status GaveUp() const;
  bool Pause(int retry) const;

  const Channel& channel_;
  const std::string method_;
  const Effect effect_;
  const CallOptions& options_;
  std::chrono::milliseconds timeout_;
  Patience patience_;
  std::unique_ptr<Stream> stream_;
  bool may_repeat_ = false;  // Of the last attempt.
  bool needs_key_ = true;
  bool routed_ = false;
  bool trusts_folder_ = false;  // It is spread because all its names are the model folder's.
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_CALL_H_
