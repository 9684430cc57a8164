#include "formats/wire_fields.h"

#include <array>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"

namespace tensord {
namespace {

using google::protobuf::internal::WireFormatLite;

uint32_t Tag(int number) {
  return WireFormatLite::MakeTag(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

// Offsets in a message.
struct Field {
  size_t start;
  size_t payload;
  size_t end;
};

void ForEachField(const absl::Cord& message, int number, absl::FunctionRef<void(Field)> visit) {
  google::protobuf::io::CordInputStream stream(&message);
  google::protobuf::io::CodedInputStream input(&stream);
  for (;;) {
    const size_t start = input.CurrentPosition();
    const uint32_t tag = input.ReadTag();
    if (tag != Tag(number)) {
      if (tag == 0 || !WireFormatLite::SkipField(&input, tag)) return;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return;
    const size_t payload = input.CurrentPosition();
    if (!input.Skip(size)) return;
    visit({start, payload, payload + size});
  }
}

}  // namespace

absl::Cord TakeFields(const absl::Cord& message, int number,
                      absl::FunctionRef<void(absl::Cord)> take) {
  absl::Cord rest;
  size_t done = 0;
  ForEachField(message, number, [&](Field field) {
    rest.Append(message.Subcord(done, field.start - done));
    take(message.Subcord(field.payload, field.end - field.payload));
    done = field.end;
  });
  rest.Append(message.Subcord(done, message.size() - done));
  return rest;
}

absl::Cord FindField(const absl::Cord& message, int number) {
  Field last{};
  ForEachField(message, number, [&](Field field) { last = field; });
  return message.Subcord(last.payload, last.end - last.payload);
}

void AppendField(absl::Cord& message, int number, absl::Cord payload) {
  using google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 16> head;
  uint8_t* end = CodedOutputStream::WriteVarint32ToArray(Tag(number), head.data());
  end = CodedOutputStream::WriteVarint64ToArray(payload.size(), end);
  message.Append(std::string_view(reinterpret_cast<char*>(head.data()), end - head.data()));
  message.Append(std::move(payload));
}

}  // namespace tensord
