// The whole server but gRPC, with small limits. All its work is done on the caller's thread, in an
// order that the input alone decides, so that a finding repeats.
#ifndef TENSORD_TESTS_FUZZ_SERVER_H_
#define TENSORD_TESTS_FUZZ_SERVER_H_

#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "tests/fuzz/target.h"

namespace google::protobuf {
class MethodDescriptor;
}

namespace tensord {
struct Service;
}

namespace tensord::fuzz {

// Takes "tensord.v1.TensorService.Run".
const google::protobuf::MethodDescriptor& FindMethod(std::string_view full_name);

// One call: what its client does, and what it gets.
struct Exchange {
  const google::protobuf::MethodDescriptor* method = nullptr;
  std::vector<std::string> messages;
  bool in_slices = false;          // Each message comes in several buffers.
  bool slow = false;               // Other work goes first whenever the handler reads or writes.
  bool hangs_up = false;           // After its messages, instead of closing its side.
  bool triton_grpc_error = false;  // It sends that header.

  absl::Status status;
  std::string last_reply;
};

class Server {
 public:
  // The one of this process. Its --model-dir is tests/fuzz/models.
  static Server& Get();

  virtual ~Server() = default;

  virtual Service& service() = 0;

  // Makes the calls side by side, and checks their statuses and replies.
  virtual void Call(absl::Span<Exchange> exchanges) = 0;

  // Drops what the calls have stored. All the memory that they took must then be back.
  virtual void Reset() = 0;
};

}  // namespace tensord::fuzz

#endif  // TENSORD_TESTS_FUZZ_SERVER_H_
