#include "kernels/cuda/transfers.h"

#include "kernels/cuda/job_plan.h"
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

// With `may_wait`, on this thread if the lane is soon through.
void DeliverAfter(Context& context, Lane lane, bool may_wait, Transfer transfer) {
  Marker end = context.gpu.Mark(lane);
  const auto deadline = Clock::now() + absl::ToChronoNanoseconds(context.tuning.caller_spin);
  if (may_wait && context.completions.PassedBy(end, deadline)) {
    end = nullptr;
    return Deliver(context, std::move(transfer));
  }
  context.completions.When(lane, std::move(end),
                           [&context, transfer = std::move(transfer)]() mutable {
                             Deliver(context, std::move(transfer));
                           });
}

// `send` puts the copy to its argument into the upload lane. It runs on a worker if it is `slow`.
void Import(Context& context, Transfer transfer, bool slow, std::atomic<uint64_t>& counter,
            absl::AnyInvocable<absl::Status(std::byte* to)> send) {
  const size_t bytes = transfer.source->size();
  auto start = [&context, &counter, bytes, slow, transfer = std::move(transfer),
                send = std::move(send)]() mutable {
    absl::StatusOr<BufferPtr> target = context.memory.Allocate(bytes);
    transfer.status = target.status();
    if (target.ok()) transfer.target = *std::move(target);
    if (!transfer.status.ok() || bytes == 0) return Deliver(context, std::move(transfer));
    transfer.status = send(transfer.target->data());
    if (transfer.status.ok()) counter.fetch_add(bytes, std::memory_order_relaxed);
    const bool may_wait = slow || IsBrief(1, 0, bytes, context.tuning);
    DeliverAfter(context, kUploadLane, may_wait, std::move(transfer));
  };
  if (slow || context.memory.WouldGrow(bytes)) {
    context.workers.Post(std::move(start));
  } else {
    start();
  }
}

// After a failure the buffer has a gap, so all later calls fail too.
void Sent(Context& context, GpuBuffer::Writing& writing, size_t bytes, const absl::Status& status) {
  writing.status.Update(status);
  if (!writing.status.ok()) return;
  writing.sent += bytes;
  context.uploaded_bytes.fetch_add(bytes, std::memory_order_relaxed);
}

void SendGathered(Context& context, GpuBuffer& buffer) {
  GpuBuffer::Writing& writing = *buffer.writing();
  const size_t bytes = writing.gathered.size();
  Sent(context, writing, bytes,
       context.staging.Upload(buffer.data() + writing.sent, writing.gathered));
}

}  // namespace

absl::Status WritePiece(Context& context, GpuBuffer& buffer, size_t offset,
                        absl::Span<const std::byte> bytes) {
  if (buffer.writing() == nullptr) buffer.writing() = std::make_unique<GpuBuffer::Writing>();
  GpuBuffer::Writing& writing = *buffer.writing();
  TD_RETURN_IF_ERROR(writing.status);
  if (offset != writing.sent + writing.gathered.size() || bytes.size() > buffer.size() - offset) {
    return context.gpu.Check(absl::InternalError("a write is out of order or past the end"));
  }
  if (bytes.empty()) return absl::OkStatus();
  const size_t room = context.staging.loan_bytes();
  if (writing.gathered.size() + bytes.size() > room) SendGathered(context, buffer);
  TD_RETURN_IF_ERROR(writing.status);
  if (bytes.size() > room ||
      !context.staging.Gather(writing.gathered, bytes.data(), bytes.size())) {
    Sent(context, writing, bytes.size(),
         context.staging.Upload(buffer.data() + writing.sent, bytes.data(), bytes.size(), nullptr));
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
  DeliverAfter(context, kUploadLane, /*may_wait=*/true, std::move(transfer));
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
    const bool may_wait = IsBrief(1, 0, bytes, context.tuning);
    if (pinned) return DeliverAfter(context, kDownloadLane, may_wait, std::move(transfer));
    Deliver(context, std::move(transfer));
  };
  if (slow) {
    context.workers.Post(std::move(start));
  } else {
    start();
  }
}

}  // namespace tensord::cuda
