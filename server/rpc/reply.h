// Fitting tensors into a reply of limited size.
#ifndef TENSORD_SERVER_RPC_REPLY_H_
#define TENSORD_SERVER_RPC_REPLY_H_

#include "formats/wire_write.h"
#include "server/rpc/service.h"

namespace tensord {

// Adds tensors to one reply, and refuses what cannot fit before it takes the memory.
class ReplyRoom {
 public:
  // With `streamed`, data that does not fit follows in chunks.
  ReplyRoom(const MessageLimits& limits, Encoding encoding, bool streamed)
      : limits_(limits), encoding_(encoding), streamed_(streamed) {}

  static bool IsSlow(Encoding encoding, absl::Span<const Tensor> tensors);

  // The memory that a tensor takes as part of a reply, beside its own.
  absl::StatusOr<size_t> Weigh(const Tensor& tensor);
  bool WouldChunk(const Tensor& tensor) const;
  // Sets dtype, shape and the elements of a host tensor that has been weighed, or sets `chunked`.
  void Add(const Tensor& tensor, v1::Tensor& message);
  // `bytes` is the size of the whole reply.
  absl::Status CheckSize(size_t bytes) const;

 private:
  const MessageLimits& limits_;
  const Encoding encoding_;
  const bool streamed_;
  size_t values_ = 0;
  size_t inline_bytes_ = 0;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_REPLY_H_
