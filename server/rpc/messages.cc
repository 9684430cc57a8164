#include "server/rpc/messages.h"

#include "formats/wire_fields.h"
#include "formats/wire_weight.h"
#include "kernels/runtime/thread_work.h"

namespace tensord {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr int kChunkField = 2;

}  // namespace

absl::Status Unparsable(const google::protobuf::Descriptor& type) {
  return Invalid("the message is not a valid ", type.full_name(),
                 ": it is cut short, nested too deep, or has a string that is not UTF-8");
}

Task<absl::StatusOr<std::optional<size_t>>> Receive(Service& service, Call& call, Call::Wait wait,
                                                    google::protobuf::Message& into) {
  if (wait == Call::Wait::kIdle) call.parsed().reset();
  const auto read = [&](auto done) { call.Read(wait, std::move(done)); };
  TD_CO_ASSIGN_OR_RETURN(const std::optional<absl::Cord> wire,
                         co_await Await<Call::Received>(read));
  if (!wire) co_return std::nullopt;
  WorkFor(call.caller().client);
  const size_t limit = service.limits.max_values_size;
  const google::protobuf::Descriptor& type = *into.GetDescriptor();
  if (WeighsMoreThan(*wire, type, std::min(limit, kLightMessage))) {
    co_await MoveTo(service.workers());
    const size_t weight = Weigh(*wire, type, limit);
    if (weight > limit) {
      co_return LimitExceeded(
          "max-values-size",
          absl::StrCat("send large tensors as data or in chunks: a message may hold ",
                       FormatBytes(limit), " of values, attributes, nodes and names, at ",
                       kBytesPerValue, " bytes a number, and this one holds more"));
    }
    TD_CO_ASSIGN_OR_RETURN(FairCount::Part room,
                           RoomToSwell(service, call.caller(), kParsedPerWeight * weight));
    if (wait == Call::Wait::kIdle) call.parsed() = std::move(room);
  }
  if (!into.ParseFromString(*wire)) co_return Unparsable(type);
  co_return wire->size();
}

Task<absl::StatusOr<size_t>> ReceiveFirst(Service& service, Call& call,
                                          google::protobuf::Message& into) {
  TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                         co_await Receive(service, call, Call::Wait::kIdle, into));
  if (!size) co_return Invalid("the call has no ", into.GetDescriptor()->name());
  co_return *size;
}

absl::Cord Serialize(const google::protobuf::Message& message) {
  absl::Cord wire;
  (void)message.AppendToString(&wire);  // Fails only past 2 GiB, which no limit allows.
  return wire;
}

void WriteChunks(Call& call, const Tensor& tensor) {
  const std::string_view all(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  for (size_t offset = 0; offset < all.size(); offset += kChunkBytes) {
    const std::string_view bytes = all.substr(offset, kChunkBytes);
    absl::Cord message;
    AppendField(message, kChunkField,
                absl::MakeCordFromExternal(bytes, [buffer = tensor.buffer] {}));
    call.Write(std::move(message));
  }
}

}  // namespace tensord
