// Between gRPC's buffers and cords, without copying payloads.
#ifndef TENSORD_FORMATS_BYTE_BUFFER_H_
#define TENSORD_FORMATS_BYTE_BUFFER_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/cord.h"
#include "grpcpp/support/byte_buffer.h"

namespace tensord {

// Pieces shorter than this are copied, and longer ones shared.
inline constexpr size_t kShortSlice = 512;

// For a channel that does not inflate messages itself.
inline bool IsCompressed(const grpc::ByteBuffer& buffer) {
  // gRPC asserts that the class is no more than this pointer, and has no other way to ask.
  const grpc_byte_buffer* core = *reinterpret_cast<grpc_byte_buffer* const*>(&buffer);
  return core != nullptr && core->data.raw.compression != GRPC_COMPRESS_NONE;
}

// Leaves `buffer` empty.
inline absl::Cord ToCord(grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  (void)buffer.Dump(&slices);
  buffer.Clear();
  absl::Cord cord;
  for (grpc::Slice& slice : slices) {
    const std::string_view bytes(reinterpret_cast<const char*>(slice.begin()), slice.size());
    if (bytes.size() < kShortSlice) {
      cord.Append(bytes);
    } else {
      cord.Append(absl::MakeCordFromExternal(bytes, [kept = std::move(slice)] {}));
    }
  }
  return cord;
}

inline grpc::ByteBuffer ToByteBuffer(const absl::Cord& cord) {
  absl::InlinedVector<grpc::Slice, 2> slices;
  for (const std::string_view bytes : cord.Chunks()) {
    if (bytes.size() < kShortSlice) {
      slices.emplace_back(bytes.data(), bytes.size());
    } else {
      // A copy of a cord shares its pieces.
      slices.emplace_back(
          const_cast<char*>(bytes.data()), bytes.size(),
          [](void* kept) { delete static_cast<absl::Cord*>(kept); }, new absl::Cord(cord));
    }
  }
  return {slices.data(), slices.size()};
}

}  // namespace tensord

#endif  // TENSORD_FORMATS_BYTE_BUFFER_H_
