#include "server/rpc/inflate.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "kernels/runtime/thread_work.h"

#define ZLIB_CONST
#include "zlib.h"

namespace tensord {
namespace {

constexpr size_t kFirstBlock = 4096;
constexpr size_t kLargestBlock = size_t{1} << 20;
constexpr int kGzipOrDeflate = MAX_WBITS + 32;

// Fills `block` from the front of `packed`, unless the data ends first. Returns whether it did end.
absl::StatusOr<bool> Fill(z_stream& stream, absl::Cord& packed, absl::Span<char> block) {
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = block.size();
  while (stream.avail_out != 0) {
    TD_RETURN_IF_ERROR(Checkpoint());
    const std::string_view piece = packed.empty() ? std::string_view() : *packed.chunk_begin();
    stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
    stream.avail_in = piece.size();
    const int code = inflate(&stream, Z_NO_FLUSH);
    packed.RemovePrefix(piece.size() - stream.avail_in);
    if (code == Z_STREAM_END && packed.empty()) return true;
    if (code != Z_OK) {
      return Invalid("the message is marked as compressed, but is not one whole gzip or deflate ",
                     "stream");
    }
  }
  return false;
}

Call::Received InflateNow(Service& service, const Caller& caller, absl::Cord packed) {
  const Interruptible interruptible(caller.cancellation);
  z_stream stream{};
  if (inflateInit2(&stream, kGzipOrDeflate) != Z_OK) return absl::InternalError("zlib failed");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  const size_t limit = service.limits.max_message_size;
  absl::Cord message;
  for (bool ended = false; !ended;) {
    const size_t size = std::clamp(message.size(), kFirstBlock, kLargestBlock);
    TD_ASSIGN_OR_RETURN(FairCount::Part room, RoomToSwell(service, caller, size));
    auto block = std::make_unique_for_overwrite<char[]>(size);
    TD_ASSIGN_OR_RETURN(ended, Fill(stream, packed, {block.get(), size}));
    const std::string_view bytes(block.get(), size - stream.avail_out);
    message.Append(
        absl::MakeCordFromExternal(bytes, [block = std::move(block), room = std::move(room)] {}));
    if (message.size() > limit) {
      return LimitExceeded("max-message-size",
                           absl::StrCat("send large tensors in chunks: once inflated, the message ",
                                        "is larger than the limit of ", FormatBytes(limit)));
    }
  }
  return message;
}

}  // namespace

void Inflate(Service& service, const Caller& caller, absl::Cord packed,
             absl::AnyInvocable<void(Call::Received) &&> done) {
  WorkFor(caller.client);
  service.workers().Post(
      [&service, &caller, packed = std::move(packed), done = std::move(done)]() mutable {
        std::move(done)(InflateNow(service, caller, std::move(packed)));
      });
}

}  // namespace tensord
