#include "server/rpc/reply.h"

#include "formats/wire_weight.h"

namespace tensord {
namespace {

constexpr size_t kMostInlineBytes = size_t{1} << 20;
// A Value, the pointer to it, and its bytes once serialised; a list takes about twice that.
constexpr size_t kMemoryPerValue = 64;
constexpr size_t kMemoryPerPreview = 8192;

}  // namespace

bool ReplyRoom::IsSlow(Encoding encoding, absl::Span<const Tensor> tensors) {
  if (tensors.size() > 64) return true;
  size_t values = 0;
  for (const Tensor& tensor : tensors) values = SaturatingAdd(values, CountValues(tensor));
  return encoding == Encoding::kValues && values > 2048;
}

absl::StatusOr<size_t> ReplyRoom::Weigh(const Tensor& tensor) {
  if (encoding_ == Encoding::kData) return 0;
  if (encoding_ == Encoding::kText) return kMemoryPerPreview;
  const size_t count = CountValues(tensor);
  values_ = SaturatingAdd(values_, count);
  if (values_ <= limits_.max_values_size / kBytesPerValue) {
    return (2 * count - tensor.size()) * kMemoryPerValue;
  }
  return LimitExceeded("max-values-size",
                       absl::StrCat("ask for encoding \"data\", on RunStream if it is large: the ",
                                    "reply would hold ", values_, " values or more, and at most ",
                                    limits_.max_values_size / kBytesPerValue, " fit"));
}

bool ReplyRoom::WouldChunk(const Tensor& tensor) const {
  return streamed_ && encoding_ == Encoding::kData &&
         tensor.bytes() > kMostInlineBytes - inline_bytes_;
}

void ReplyRoom::Add(const Tensor& tensor, v1::Tensor& message) {
  WriteHeader(tensor, message);
  if (WouldChunk(tensor)) {
    message.set_chunked(true);
    return;
  }
  inline_bytes_ += tensor.bytes();
  WriteElements(tensor, encoding_, message);
}

absl::Status ReplyRoom::CheckSize(size_t bytes) const {
  const size_t limit = streamed_ ? kMaxStreamMessage : limits_.max_message_size;
  if (bytes <= limit) return absl::OkStatus();
  const std::string what = absl::StrCat(
      "ask for encoding \"data\" on RunStream or GetTensor, which send any size in chunks: the ",
      "reply would take ", FormatBytes(bytes), ", and one message holds ", FormatBytes(limit));
  if (!streamed_) return LimitExceeded("max-message-size", what);
  return MakeError(absl::StatusCode::kResourceExhausted, "LIMIT_EXCEEDED", "", what);
}

}  // namespace tensord
