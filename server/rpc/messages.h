// Receiving and sending protobuf messages on a call.
#ifndef TENSORD_SERVER_RPC_MESSAGES_H_
#define TENSORD_SERVER_RPC_MESSAGES_H_

#include <array>

#include "google/protobuf/arena.h"
#include "google/protobuf/message.h"
#include "server/rpc/service.h"

namespace tensord {

// A message that takes no allocation while it is small.
template <typename T>
class Local {
 public:
  Local() : arena_(Options()), message_(google::protobuf::Arena::Create<T>(&arena_)) {}
  Local(const Local&) = delete;
  Local& operator=(const Local&) = delete;

  T& operator*() { return *message_; }
  T* operator->() { return message_; }
  const T* operator->() const { return message_; }

  // Makes it new, and frees all that it held.
  void Reset() {
    arena_.Reset();
    message_ = google::protobuf::Arena::Create<T>(&arena_);
  }

  // The same, but a small message keeps its parts, which is quicker if the next has the like.
  void Recycle() { arena_.SpaceAllocated() <= block_.size() ? message_->Clear() : Reset(); }

 private:
  google::protobuf::ArenaOptions Options() {
    google::protobuf::ArenaOptions options;
    options.initial_block = block_.data();
    options.initial_block_size = block_.size();
    options.start_block_size = 8 * block_.size();
    options.max_block_size = size_t{256} << 10;
    return options;
  }

  alignas(8) std::array<char, 2048> block_;
  google::protobuf::Arena arena_;
  T* message_;
};

// A heavier message takes long enough to parse, plan and answer that it should not hold a thread
// of gRPC's.
inline constexpr size_t kLightMessage = size_t{128} << 10;

absl::Status Unparsable(const google::protobuf::Descriptor& type);

// Reads the next message, and returns its size on the wire; nothing once the client has sent its
// last. A message that is slow to parse moves the handler to the pool.
Task<absl::StatusOr<std::optional<size_t>>> Receive(Service& service, Call& call, Call::Wait wait,
                                                    google::protobuf::Message& into);

// Reads the first message, which the client must send.
Task<absl::StatusOr<size_t>> ReceiveFirst(Service& service, Call& call,
                                          google::protobuf::Message& into);

// Large `bytes` fields are shared, not copied.
absl::Cord Serialize(const google::protobuf::Message& message);

// Queues a host tensor's bytes as messages that hold only `chunk`, field 2. They keep the buffer.
void WriteChunks(Call& call, const Tensor& tensor);

// Waits until the client has read all but `bytes` of what is queued.
inline auto Backlog(Call& call, size_t bytes) {
  return Await<absl::Status>(
      [&call, bytes](auto done) { call.AwaitBacklog(bytes, std::move(done)); });
}

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_MESSAGES_H_
