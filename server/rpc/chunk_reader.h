#ifndef TENSORD_SERVER_RPC_CHUNK_READER_H_
#define TENSORD_SERVER_RPC_CHUNK_READER_H_

#include <optional>

#include "absl/strings/cord.h"
#include "kernels/runtime/task.h"
#include "kernels/tensor/shape.h"

namespace tensord {

// Hands out the bytes that follow a message with chunked tensors, and holds the client to their
// number. Any error of its own must end the call.
class ChunkReader {
 public:
  virtual ~ChunkReader() = default;

  // A message declared `total` bytes, and came with `first` of them.
  absl::Status Expect(size_t total, absl::Cord first) {
    total_ = total;
    taken_ = 0;
    return Accept(std::move(first));
  }

  // 1 to `most` bytes, of those that are still expected.
  Task<absl::StatusOr<absl::Cord>> Next(size_t most) {
    while (status_.ok() && ready_.empty()) {
      absl::StatusOr<std::optional<absl::Cord>> chunk = co_await ReadChunk();
      if (!chunk.ok()) {
        status_ = chunk.status();
      } else if (std::optional<absl::Cord>& bytes = *chunk; bytes) {
        status_ = Accept(*std::move(bytes));
      } else {
        status_ = Invalid("the chunks stop after ", taken_, " bytes, but the chunked tensors need ",
                          total_, ": ", total_ - taken_, " are missing");
      }
    }
    if (!status_.ok()) co_return status_;
    absl::Cord piece = ready_.size() <= most ? std::exchange(ready_, {}) : ready_.Subcord(0, most);
    if (!ready_.empty()) ready_.RemovePrefix(most);
    taken_ += piece.size();
    co_return piece;
  }

  // Discards bytes until `position` of them have been handed out.
  Task<absl::Status> SkipTo(size_t position) {
    while (taken_ < position) {
      const absl::StatusOr<absl::Cord> piece = co_await Next(position - taken_);
      if (!piece.ok()) break;
    }
    co_return status_;
  }

  const absl::Status& status() const { return status_; }
  size_t taken() const { return taken_; }
  bool all_taken() const { return taken_ == total_; }

 protected:
  // The next message's chunk; nothing if there is no message, or it begins something new.
  virtual Task<absl::StatusOr<std::optional<absl::Cord>>> ReadChunk() = 0;

  absl::Status Accept(absl::Cord chunk) {
    if (chunk.size() > total_ - taken_) {
      return Invalid("the chunks hold ", taken_ + chunk.size(), " bytes or more, but the chunked ",
                     "tensors need ", total_, ": the rest is surplus");
    }
    ready_ = std::move(chunk);
    return absl::OkStatus();
  }

 private:
  size_t total_ = 0;
  size_t taken_ = 0;
  absl::Cord ready_;
  absl::Status status_;
};

}  // namespace tensord

#endif  // TENSORD_SERVER_RPC_CHUNK_READER_H_
