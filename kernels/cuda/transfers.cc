#include "kernels/cuda/transfers.h"

#include <algorithm>

#include "kernels/tensor/error.h"
#include "kernels/tensor/host_memory.h"

namespace tensord::cuda {
namespace {

// A copy in flight. It holds both ends until its lane has passed it.
struct Transfer {
  BufferPtr source;
  Device::BufferDone done;
  BufferPtr target;
  absl::Status status;
};

void Deliver(Context& context, Transfer transfer) {
  transfer.source = nullptr;
  transfer.status.Update(context.gpu.health());
  if (transfer.status.ok()) return std::move(transfer.done)(std::move(transfer.target));
  transfer.target = nullptr;
  std::move(transfer.done)(std::move(transfer.status));
}

void DeliverAfter(Context& context, Lane lane, Transfer transfer) {
  context.completions.Then(lane, [&context, transfer = std::move(transfer)]() mutable {
    Deliver(context, std::move(transfer));
  });
}

// `send` puts the copy to its argument into the upload lane. It runs on a worker if it is `slow`.
void Import(Context& context, Transfer transfer, bool slow, std::atomic<uint64_t>& counter,
            absl::AnyInvocable<absl::Status(std::byte* to)> send) {
  const size_t bytes = transfer.source->size();
  auto start = [&context, &counter, bytes, transfer = std::move(transfer),
                send = std::move(send)]() mutable {
    absl::StatusOr<BufferPtr> target = context.memory.Allocate(bytes);
    transfer.status = target.status();
    if (target.ok()) transfer.target = *std::move(target);
    if (!transfer.status.ok() || bytes == 0) return Deliver(context, std::move(transfer));
    transfer.status = send(transfer.target->data());
    if (transfer.status.ok()) counter.fetch_add(bytes, std::memory_order_relaxed);
    DeliverAfter(context, kUploadLane, std::move(transfer));
  };
  if (slow || context.memory.WouldGrow(bytes)) {
    context.workers.Post(std::move(start));
  } else {
    start();
  }
}

// After a failure the buffer has a gap, so all later calls fail too.
void Send(Context& context, GpuBuffer& buffer, absl::Span<const std::byte> bytes) {
  GpuBuffer::Writing& writing = *buffer.writing();
  if (!writing.status.ok()) return;
  writing.status =
      context.staging.Upload(buffer.data() + writing.sent, bytes.data(), bytes.size(), nullptr);
  if (!writing.status.ok()) return;
  writing.sent += bytes.size();
  context.uploaded_bytes.fetch_add(bytes.size(), std::memory_order_relaxed);
}

void SendGathered(Context& context, GpuBuffer& buffer) {
  Send(context, buffer, buffer.writing()->gathered);
  buffer.writing()->gathered.clear();
}

}  // namespace

// Small pieces gather in pageable memory, so a client that stalls holds no staging.
absl::Status WritePiece(Context& context, GpuBuffer& buffer, size_t offset,
                        absl::Span<const std::byte> bytes) {
  if (buffer.writing() == nullptr) buffer.writing() = std::make_unique<GpuBuffer::Writing>();
  GpuBuffer::Writing& writing = *buffer.writing();
  TD_RETURN_IF_ERROR(writing.status);
  if (offset != writing.sent + writing.gathered.size() || bytes.size() > buffer.size() - offset) {
    return context.gpu.Check(absl::InternalError("a write is out of order or past the end"));
  }
  const size_t batch = context.tuning.gather_bytes;
  const bool small = bytes.size() < batch / 4;
  if (!small || writing.gathered.size() + bytes.size() > batch) SendGathered(context, buffer);
  if (small) {
    writing.gathered.reserve(std::min(batch, buffer.size()));
    writing.gathered.insert(writing.gathered.end(), bytes.begin(), bytes.end());
  } else {
    Send(context, buffer, bytes);
  }
  return writing.status;
}

void FinishWriting(Context& context, BufferPtr buffer, Device::BufferDone done) {
  auto& target = static_cast<GpuBuffer&>(*buffer);
  Transfer transfer = {.done = std::move(done), .target = std::move(buffer)};
  if (target.writing() == nullptr) return Deliver(context, std::move(transfer));
  SendGathered(context, target);
  transfer.status = target.writing()->status;
  target.writing() = nullptr;  // From here on the transfer keeps the memory from reuse.
  DeliverAfter(context, kUploadLane, std::move(transfer));
}

void ImportFromHost(Context& context, BufferPtr source, Device::BufferDone done) {
  const std::byte* from = source->data();
  const size_t bytes = source->size();
  const bool pinned = IsPinned(*source);
  Import(context, {std::move(source), std::move(done)},
         /*slow=*/!pinned && bytes > context.tuning.gather_bytes, context.uploaded_bytes,
         [=, &context](std::byte* to) {
           return pinned ? context.gpu.Copy(kUploadLane, to, from, bytes)
                         : context.staging.Upload(to, from, bytes, nullptr);
         });
}

void ImportFromGpu(Context& context, Gpu& owner, bool direct, BufferPtr source,
                   Device::BufferDone done) {
  const std::byte* from = source->data();
  const size_t bytes = source->size();
  Import(context, {std::move(source), std::move(done)}, /*slow=*/!direct, context.peer_bytes,
         [=, &context, &owner](std::byte* to) {
           Gpu& gpu = context.gpu;
           TD_RETURN_IF_ERROR(owner.health());
           if (&owner == &gpu) return gpu.Copy(kUploadLane, to, from, bytes);
           if (!direct) return context.staging.Relay(to, owner, from, bytes);
           return gpu.Check(gpu.runtime().CopyFromPeer(to, from, owner.ordinal(), bytes,
                                                       gpu.stream(kUploadLane)));
         });
}

void DownloadRange(Context& context, BufferPtr source, size_t offset, size_t bytes,
                   Device::BufferDone done) {
  const std::byte* from = source->data() + offset;
  BufferPtr kept = context.pinned.Reuse(bytes);
  const bool slow = kept == nullptr;
  auto start = [=, &context,
                transfer =
                    Transfer{std::move(source), std::move(done), std::move(kept)}]() mutable {
    if (transfer.target == nullptr) transfer.target = context.pinned.Allocate(bytes);
    const bool pinned = transfer.target != nullptr;
    if (pinned) {
      transfer.status = context.gpu.Copy(kDownloadLane, transfer.target->data(), from, bytes);
    } else if (absl::StatusOr<BufferPtr> pageable = AllocateHost(bytes); pageable.ok()) {
      transfer.target = *std::move(pageable);
      transfer.status = context.staging.Download(transfer.target->data(), from, bytes, nullptr);
    } else {
      transfer.status = pageable.status();
    }
    if (transfer.status.ok()) context.downloaded_bytes.fetch_add(bytes, std::memory_order_relaxed);
    if (pinned) return DeliverAfter(context, kDownloadLane, std::move(transfer));
    Deliver(context, std::move(transfer));
  };
  if (slow) {
    context.workers.Post(std::move(start));
  } else {
    start();
  }
}

}  // namespace tensord::cuda
