#include "formats/onnx/outline.h"

#include <algorithm>

#include "formats/wire_fields.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/tensor/error.h"
#include "tensord/onnx/v1/model.pb.h"

namespace tensord::onnx {
namespace {

namespace io = google::protobuf::io;
using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// A smaller field is not worth a read of its own.
constexpr int kLargeField = 4096;
constexpr int kMaxDepth = 32;

// Skips without reading. A failure ends the stream, and is met again when the rest is copied.
class FileStream final : public io::CopyingInputStream {
 public:
  explicit FileStream(const InputFile& file) : file_(file) {}

  int Read(void* buffer, int size) override {
    const size_t start = position_;
    const int bytes = Skip(size);
    return file_.Read(start, bytes, buffer).ok() ? bytes : -1;
  }
  int Skip(int count) override {
    const size_t bytes = std::min<size_t>(count, file_.size() - position_);
    position_ += bytes;
    return static_cast<int>(bytes);
  }

 private:
  const InputFile& file_;
  size_t position_ = 0;
};

class Outliner {
 public:
  Outliner(const InputFile& file, Allowance& memory)
      : file_(file), memory_(memory), stream_(file), adaptor_(&stream_), input_(&adaptor_) {}

  // Of the message that runs from the present position to `end`.
  absl::StatusOr<absl::Cord> Outline(const Descriptor& type, int end, int depth) {
    absl::Cord out;
    int copied = input_.CurrentPosition();
    while (sound_ && input_.CurrentPosition() < end) {
      const int start = input_.CurrentPosition();
      const uint32_t tag = input_.ReadTag();
      const int size = SkipToPayload(tag, end);
      if (!sound_) break;
      const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
      const bool is_raw = field == raw_;
      if (size < kLargeField || depth == kMaxDepth || field == nullptr ||
          (!is_raw && field->message_type() == nullptr)) {
        sound_ = input_.Skip(size);
        continue;
      }
      TD_RETURN_IF_ERROR(Copy(copied, start, out));
      copied = input_.CurrentPosition() + size;
      if (is_raw) {
        v1::Tensor stand_in;
        stand_in.mutable_raw_in_file()->set_offset(input_.CurrentPosition());
        stand_in.mutable_raw_in_file()->set_size(size);
        out.Append(stand_in.SerializeAsString());
        sound_ = input_.Skip(size);
        continue;
      }
      TD_ASSIGN_OR_RETURN(absl::Cord inner, Outline(*field->message_type(), copied, depth + 1));
      AppendField(out, field->number(), std::move(inner));
    }
    TD_RETURN_IF_ERROR(Copy(copied, end, out));
    return out;
  }

 private:
  // Returns the size of the payload; a number has none, and is passed over.
  int SkipToPayload(uint32_t tag, int end) {
    int size = 0;
    switch (WireFormatLite::GetTagWireType(tag)) {
      case WireFormatLite::WIRETYPE_LENGTH_DELIMITED:
        sound_ = input_.ReadVarintSizeAsInt(&size);
        break;
      case WireFormatLite::WIRETYPE_START_GROUP: sound_ = false; break;
      default: sound_ = WireFormatLite::SkipField(&input_, tag);
    }
    sound_ = sound_ && tag != 0 && size <= end - input_.CurrentPosition();
    return size;
  }

  absl::Status Copy(int from, int to, absl::Cord& out) {
    TD_ASSIGN_OR_RETURN(std::string bytes, file_.Read(from, to - from, memory_));
    out.Append(std::move(bytes));
    return absl::OkStatus();
  }

  const FieldDescriptor* const raw_ =
      v1::Tensor::descriptor()->FindFieldByNumber(v1::Tensor::kRawFieldNumber);
  const InputFile& file_;
  Allowance& memory_;
  FileStream stream_;
  io::CopyingInputStreamAdaptor adaptor_;
  io::CodedInputStream input_;
  bool sound_ = true;
};

}  // namespace

absl::StatusOr<absl::Cord> ReadOutline(const InputFile& file, Allowance& memory) {
  return Outliner(file, memory).Outline(*v1::Model::descriptor(), static_cast<int>(file.size()), 0);
}

}  // namespace tensord::onnx
