// The bytes of tensors on their way to and from the server, a piece at a time.
#ifndef TENSORD_CLIENT_CPP_TRANSFER_H_
#define TENSORD_CLIENT_CPP_TRANSFER_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"
#include "client/cpp/call.h"
#include "tensord/client/v1/tensor_service.pb.h"

namespace tensord::client {

inline constexpr size_t kChunkBytes = size_t{1} << 20;

class Placement;

Result<std::shared_ptr<std::byte[]>> AllocateBytes(size_t bytes);

// The inputs of one request. The first bytes go inline, and the rest follow in chunks.
class Upload {
 public:
  // Protobuf's own limit on a message, less some room for the rest of it.
  static constexpr size_t kAllInline = size_t{2000} << 20;

  // A tensor that is not inline.
  struct Part {
    Tensor tensor = {};
    Source* source = nullptr;  // If not, the tensor has the bytes.
    size_t bytes = 0;
    bool read = false;
    v1::Tensor* message = nullptr;  // Its bytes are sent if this says `chunked`.
  };

  explicit Upload(size_t inline_bytes) : inline_bytes_(inline_bytes) {}
  // With shared memory, less goes inline.
  explicit Upload(const Channel& channel);

  // These describe the tensor in `message`. That and the source must outlive the upload.
  Status Add(const Tensor& tensor, v1::Tensor& message);
  Status Add(Source& source, v1::Tensor& message);

  // Sends `first`, then each chunk as the message that `wrap` gives. It stops without an error if
  // the server ends the call.
  Status Send(Call& call, const Call::Message& first,
              absl::FunctionRef<const Call::Message&(const absl::Cord&)> wrap);
  // Whether it can be sent again.
  bool Rewind();

  std::span<Part> parts() { return parts_; }

 private:
  Status Add(const TensorType& type, Part part, v1::Tensor& message);

  const size_t inline_bytes_;
  size_t inlined_ = 0;
  std::vector<Part> parts_;
};

// Passes the tensors of a reply to a sink, or keeps them if there is none.
class Download {
 public:
  explicit Download(Sink* sink) : sink_(sink) {}

  // `chunk` came with the messages, and `next` gives the following one.
  Result<std::vector<Output>> Receive(Call& call, const Placement& placement,
                                      std::span<const v1::Tensor* const> messages, absl::Cord chunk,
                                      absl::FunctionRef<Result<absl::Cord>()> next);
  // Whether it can be received again.
  bool untouched() const { return !started_; }

 private:
  Status Pour(const Call& call, size_t index, std::span<const std::byte> bytes, Progress& progress);

  Sink* const sink_;
  bool started_ = false;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_TRANSFER_H_
