#include "client/cpp/transfer.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "client/cpp/placement.h"
#include "kernels/tensor/shape.h"

namespace tensord::client {
namespace {

std::string Describe(const TensorType& type) {
  return absl::StrCat(DTypeName(type.dtype), FormatDims(type.shape));
}

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

absl::Cord Share(const Tensor& tensor, size_t offset, size_t bytes) {
  return absl::MakeCordFromExternal(AsText(tensor.bytes().subspan(offset, bytes)), [tensor] {});
}

Result<absl::Cord> ReadFrom(Source& source, size_t bytes) {
  TD_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte[]> memory, AllocateBytes(bytes));
  for (size_t done = 0; done < bytes; done += kChunkBytes) {
    TD_TRY(source.Read({memory.get() + done, std::min(kChunkBytes, bytes - done)}));
  }
  return absl::MakeCordFromExternal(AsText({memory.get(), bytes}), [memory] {});
}

}  // namespace

Result<std::shared_ptr<std::byte[]>> AllocateBytes(size_t bytes) {
  std::shared_ptr<std::byte[]> memory(new (std::nothrow) std::byte[bytes]);
  if (memory != nullptr) return memory;
  return Status{Code::kResourceExhausted,
                absl::StrCat("this process has no memory for ", FormatBytes(bytes))};
}

Upload::Upload(const Channel& channel)
    : inline_bytes_(channel.shared_memory() == nullptr ? kChunkBytes : kLeastShared - 1) {}

Status Upload::Add(const Tensor& tensor, v1::Tensor& message) {
  TD_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(tensor.type()));
  if (tensor.bytes().size() != bytes) {
    return Invalid("it has ", tensor.bytes().size(), " bytes, but ", Describe(tensor.type()),
                   " needs ", bytes);
  }
  return Add(tensor.type(), {.tensor = tensor, .bytes = bytes}, message);
}

Status Upload::Add(Source& source, v1::Tensor& message) {
  const TensorType type = source.type();
  TD_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(type));
  return Add(type, {.source = &source, .bytes = bytes}, message);
}

Status Upload::Add(const TensorType& type, Part part, v1::Tensor& message) {
  message.set_dtype(DTypeName(type.dtype));
  message.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  if (part.bytes == 0) return {};
  if (part.bytes > inline_bytes_ - inlined_) {
    if (inline_bytes_ == kAllInline) {
      return Invalid(Describe(type), " is too large for a graph; put it, and name it by a ref");
    }
    message.set_chunked(true);
    part.message = &message;
    parts_.push_back(std::move(part));
    return {};
  }
  inlined_ += part.bytes;
  if (part.source == nullptr) {
    message.set_data(Share(part.tensor, 0, part.bytes));
    return {};
  }
  TD_ASSIGN_OR_RETURN(const absl::Cord data, ReadFrom(*part.source, part.bytes));
  message.set_data(data);
  return {};
}

Status Upload::Send(Call& call, const Call::Message& first,
                    absl::FunctionRef<const Call::Message&(const absl::Cord&)> wrap) {
  if (first.ByteSizeLong() > INT32_MAX) return Invalid("the request passes 2 GiB, beside chunks");
  Progress progress{.sending = true};
  for (const Part& part : parts_) {
    if (part.message->chunked()) progress.total = SaturatingAdd(progress.total, part.bytes);
  }
  if (!call.Send(first, /*last=*/progress.total == 0)) return {};
  for (Part& part : parts_) {
    if (!part.message->chunked()) continue;
    for (size_t done = 0; done < part.bytes; done += kChunkBytes) {
      const size_t bytes = std::min(kChunkBytes, part.bytes - done);
      absl::Cord chunk;
      if (part.source == nullptr) {
        chunk = Share(part.tensor, done, bytes);
      } else {
        part.read = true;
        TD_ASSIGN_OR_RETURN(chunk, ReadFrom(*part.source, bytes));
      }
      progress.bytes += bytes;
      if (!call.Send(wrap(chunk), /*last=*/progress.bytes == progress.total)) return {};
      call.Report(progress);
    }
  }
  return {};
}

bool Upload::Rewind() {
  for (Part& part : parts_) {
    if (part.read && !part.source->Rewind()) return false;
    part.read = false;
  }
  return true;
}

Result<std::vector<Output>> Download::Receive(Call& call, const Placement& placement,
                                              std::span<const v1::Tensor* const> messages,
                                              absl::Cord chunk,
                                              absl::FunctionRef<Result<absl::Cord>()> next) {
  std::vector<Output> outputs;
  Progress progress;
  for (const v1::Tensor* message : messages) {
    Result<TensorType> type = ReadType(message->dtype(), message->shape());
    if (!type.ok()) return BadReply(type.status().message);
    const size_t bytes = *ByteSize(*type);
    if (message->chunked() || (message->has_shared() && sink_ != nullptr)) {
      progress.total = SaturatingAdd(progress.total, bytes);
    } else if (message->ref().empty() && !message->has_shared() &&
               message->data().size() != bytes) {
      return BadReply(Describe(*type), " came with ", message->data().size(), " bytes");
    }
    outputs.push_back({.name = message->name(),
                       .type = *std::move(type),
                       .stored_as = message->ref(),
                       .version = message->version()});
  }
  if (sink_ != nullptr) {
    started_ = true;
    TD_TRY(sink_->Start(outputs));
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].stored_as.empty()) continue;
    if (messages[i]->has_shared()) {
      TD_ASSIGN_OR_RETURN(outputs[i].tensor, placement.Take(i, outputs[i].type, sink_ == nullptr));
      if (sink_ != nullptr) {
        TD_TRY(Pour(call, i, std::exchange(outputs[i].tensor, {}).bytes(), progress));
      }
      continue;
    }
    const size_t bytes = *ByteSize(outputs[i].type);
    std::shared_ptr<std::byte[]> memory;
    if (sink_ == nullptr) {
      TD_ASSIGN_OR_RETURN(memory, AllocateBytes(bytes));
      outputs[i].tensor = Tensor(outputs[i].type, {memory.get(), bytes}, memory);
    }
    size_t done = 0;
    const auto deliver = [&](const absl::Cord& data) -> Status {
      for (const std::string_view piece : data.Chunks()) {
        if (sink_ == nullptr) {
          std::memcpy(memory.get() + done, piece.data(), piece.size());
        } else {
          TD_TRY(sink_->Write(i, std::as_bytes(std::span(piece))));
        }
        done += piece.size();
      }
      return {};
    };
    if (!messages[i]->chunked()) TD_TRY(deliver(messages[i]->data()));
    while (done < bytes) {
      if (chunk.empty()) {
        TD_ASSIGN_OR_RETURN(chunk, next());
      }
      const size_t taken = std::min(chunk.size(), bytes - done);
      TD_TRY(deliver(chunk.Subcord(0, taken)));
      chunk.RemovePrefix(taken);
      progress.bytes += taken;
      call.Report(progress);
    }
  }
  if (!chunk.empty()) return BadReply("it has ", chunk.size(), " bytes too many");
  return outputs;
}

Status Download::Pour(const Call& call, size_t index, std::span<const std::byte> bytes,
                      Progress& progress) {
  while (!bytes.empty()) {
    const std::span<const std::byte> piece = bytes.first(std::min(bytes.size(), kChunkBytes));
    TD_TRY(call.CheckPatience());
    TD_TRY(sink_->Write(index, piece));
    bytes = bytes.subspan(piece.size());
    progress.bytes += piece.size();
    call.Report(progress);
  }
  return {};
}

}  // namespace tensord::client
