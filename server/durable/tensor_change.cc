#include "server/durable/tensor_change.h"

#include <algorithm>

#include "formats/files/safetensors_header.h"
#include "kernels/runtime/execute.h"
#include "server/models/wait.h"

namespace tensord::durable {
namespace {

constexpr size_t kPiece = size_t{1} << 20;
constexpr size_t kAlignment = 64;  // As a buffer's.

absl::StatusOr<Tensor> OnHost(const Tensor& tensor, Reservation& memory) {
  return tensor.on_host() ? tensor : Wait(Fetch(tensor, memory));
}

absl::Status WriteElements(const Tensor& tensor, const Cancellation& cancellation,
                           Reservation& memory, Sink sink) {
  for (size_t at = 0; at < tensor.bytes(); at += kPiece) {
    TD_RETURN_IF_ERROR(cancellation.status());
    const size_t bytes = std::min(kPiece, tensor.bytes() - at);
    const Tensor part{.dtype = DType::kUInt8,
                      .shape = {static_cast<int64_t>(bytes)},
                      .buffer = tensor.buffer,
                      .offset = tensor.offset + at};
    TD_ASSIGN_OR_RETURN(const Tensor piece, OnHost(part, memory));
    TD_RETURN_IF_ERROR(sink({reinterpret_cast<const char*>(piece.data()), bytes}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Change> TensorChange(const std::string& space, const Store::Write& write,
                                    const Cancellation& cancellation, Reservation& memory) {
  const Tensor& tensor = write.tensor;
  Change change{.key = {Kind::kTensor, space, std::string(write.name)},
                .entry = {.version = write.version,
                          .idle_seconds = write.idle_seconds.value_or(0),
                          .device = tensor.on_host() ? "" : tensor.buffer->device()->name(),
                          .dtype = tensor.dtype,
                          .shape = tensor.shape},
                .is_update = !write.rows.empty(),
                .rows = {write.rows.begin(), write.rows.end()}};
  for (RowUpdate& update : change.rows) {
    TD_ASSIGN_OR_RETURN(update.indices, OnHost(update.indices, memory));
    TD_ASSIGN_OR_RETURN(update.updates, OnHost(update.updates, memory));
  }
  if (change.is_update) return change;

  const std::string& name = change.key.name;
  const std::string header =
      files::SafetensorsHeader({{.name = name == files::kSafetensorsMetadata ? "tensor" : name,
                                 .dtype = tensor.dtype,
                                 .shape = tensor.shape}},
                               {{"namespace", space}, {"name", name}}, kAlignment);
  change.entry.base.bytes = header.size() + tensor.bytes();
  change.write = [header, &tensor, &cancellation, &memory](Sink sink) {
    TD_RETURN_IF_ERROR(sink(header));
    return WriteElements(tensor, cancellation, memory, sink);
  };
  return change;
}

}  // namespace tensord::durable
