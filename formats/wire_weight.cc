#include "formats/wire_weight.h"

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/wire_format_lite.h"

namespace tensord {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

bool IsPackedIntegers(const FieldDescriptor& field) {
  const auto type = static_cast<WireFormatLite::FieldType>(field.type());
  return field.is_repeated() && field.type() != FieldDescriptor::TYPE_BOOL &&
         WireFormatLite::WireTypeForFieldType(type) == WireFormatLite::WIRETYPE_VARINT;
}

class Scale {
 public:
  Scale(const absl::Cord& wire, size_t limit) : stream_(&wire), input_(&stream_), limit_(limit) {}

  // False once the limit is passed or the message turns out malformed.
  bool Weigh(const Descriptor& type) {
    while (const uint32_t tag = input_.ReadTag()) {
      if (!WeighField(type, tag) || too_heavy()) return false;
    }
    return true;
  }

  size_t weight() const { return weight_; }
  bool too_heavy() const { return weight_ > limit_; }

 private:
  bool WeighField(const Descriptor& type, uint32_t tag) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const bool delimited = field != nullptr && WireFormatLite::GetTagWireType(tag) ==
                                                   WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (delimited && field->message_type() != nullptr) return WeighPart(*field->message_type());
    if (delimited && IsPackedIntegers(*field)) return WeighIntegers();
    const int start = input_.CurrentPosition();
    if (!WireFormatLite::SkipField(&input_, tag)) return false;
    const size_t size = input_.CurrentPosition() - start + 1;
    if (delimited && field->type() == FieldDescriptor::TYPE_BYTES) {
      weight_ += field->is_repeated() ? kMostWeightPerByte : 2;
    } else if (&type != google::protobuf::Value::descriptor() || delimited || field == nullptr) {
      weight_ += std::max(size, kBytesPerValue);
    }
    return true;
  }

  // One byte on the wire may become eight.
  bool WeighIntegers() {
    weight_ += kBytesPerValue;
    const auto outer = input_.ReadLengthAndPushLimit();
    for (uint64_t number = 0; input_.BytesUntilLimit() > 0 && !too_heavy();) {
      if (!input_.ReadVarint64(&number)) return false;
      weight_ += sizeof(number);
    }
    input_.PopLimit(outer);
    return true;
  }

  bool WeighPart(const Descriptor& type) {
    const bool is_value = type.file() == google::protobuf::Value::descriptor()->file();
    weight_ += is_value ? kBytesPerValue : 2 * kMostWeightPerByte;
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size)) return false;
    const auto [outer, depth_left] = input_.IncrementRecursionDepthAndPushLimit(size);
    return depth_left >= 0 && Weigh(type) && input_.DecrementRecursionDepthAndPopLimit(outer);
  }

  google::protobuf::io::CordInputStream stream_;
  google::protobuf::io::CodedInputStream input_;
  const size_t limit_;
  size_t weight_ = 0;
};

}  // namespace

size_t Weigh(const absl::Cord& wire, const Descriptor& type, size_t limit) {
  Scale scale(wire, limit);
  scale.Weigh(type);
  return scale.weight();
}

bool WeighsMoreThan(const absl::Cord& wire, const Descriptor& type, size_t limit) {
  return wire.size() > limit / kMostWeightPerByte && Weigh(wire, type, limit) > limit;
}

}  // namespace tensord
