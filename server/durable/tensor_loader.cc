#include "server/durable/tensor_loader.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "kernels/tensor/host_memory.h"
#include "server/durable/file_names.h"
#include "server/models/program_build.h"
#include "server/models/wait.h"
#include "server/telemetry/log.h"

namespace tensord::durable {
namespace {

constexpr size_t kSmallestMapped = size_t{64} << 10;

// Each keeps a file open, and a process may have only some 65,000 mappings.
size_t MostMappings() {
  rlimit files = {};
  return getrlimit(RLIMIT_NOFILE, &files) == 0 ? std::min<size_t>(files.rlim_cur / 4, 16384) : 0;
}

Task<absl::StatusOr<BufferPtr>> Import(Accelerator& gpu, const BufferPtr& buffer) {
  const auto import = [&](Device::BufferDone done) { gpu.Import(buffer, std::move(done)); };
  co_return co_await Await<absl::StatusOr<BufferPtr>>(import);
}

Task<absl::StatusOr<Reservation>> Admit(Admission& admission, size_t bytes) {
  const auto admit = [&](Admission::Granted done) {
    admission.Admit({.bytes = 0}, std::move(done));
  };
  // Grown from nothing, since the large runs in the queue may be waiting for this very tensor.
  TD_CO_ASSIGN_OR_RETURN(Reservation memory, co_await Await<absl::StatusOr<Reservation>>(admit));
  TD_CO_RETURN_IF_ERROR(memory.Ensure(bytes));
  co_return memory;
}

}  // namespace

MemoryGrant GrantOf(Admission& admission) {
  return [&admission](size_t bytes) { return Wait(Admit(admission, bytes)); };
}

TensorLoader::TensorLoader(Folder& folder, Scheduler& scheduler)
    : folder_(folder), scheduler_(scheduler), most_mappings_(MostMappings()) {}

absl::Status TensorLoader::Charge(const Caller& owner, const Tensor& unread) const {
  if (unread.buffer->charged() || unread.bytes() == 0) return absl::OkStatus();
  Reservation memory;
  {
    // The quota counts its name already.
    Admission::Change counted(scheduler_.parts().admission, owner);
    counted.WillFree(unread.bytes());
    TD_ASSIGN_OR_RETURN(memory, Wait(scheduler_.Reserve(owner, unread.bytes())));
  }
  TD_ASSIGN_OR_RETURN(const BufferPtr holder, HoldResident(scheduler_, std::move(memory)));
  unread.buffer->set_charge(std::move(holder->charge()));
  return absl::OkStatus();
}

absl::StatusOr<BufferPtr> TensorLoader::Load(const Caller& owner, const Key& key,
                                             const Resident& unread) {
  const Tensor& tensor = unread.tensor();
  Accelerator* gpu = tensor.buffer->device();
  // Without a log, it gets to its GPU without taking host memory.
  if (gpu != nullptr) folder_.Fold(key, [&] { return owner.cancellation.status(); }).IgnoreError();

  const uint64_t file = folder_.manifest().Find(key).value_or(Entry()).file;
  const absl::StatusOr<Opened> opened = folder_.OpenEntry(key, unread.version());
  absl::StatusOr<BufferPtr> buffer = opened.ok() ? Read(owner, *opened, tensor) : opened.status();
  if (buffer.ok() ? opened->entry.damaged : absl::IsDataLoss(buffer.status())) {
    folder_.SetDamaged(key, opened.ok() ? opened->entry.file : file, !buffer.ok());
  }
  TD_RETURN_IF_ERROR(buffer.status());
  if (gpu != nullptr) {
    absl::StatusOr<BufferPtr> moved = Wait(Import(*gpu, *buffer));
    if (moved.ok()) return moved;
    Log(LogLevel::kWarn,
        absl::StrCat(key.Describe(), " stays on the host: ", moved.status().message()));
  }
  TD_RETURN_IF_ERROR(Charge(owner, tensor));
  (*buffer)->set_charge(std::move(tensor.buffer->charge()));
  return buffer;
}

std::unique_ptr<MappedFile> TensorLoader::Lease(const Opened& opened) {
  if (opened.data_bytes() < kSmallestMapped || mappings_ >= most_mappings_ ||
      opened.data_offset() % SizeOf(opened.entry.dtype) != 0) {
    return nullptr;
  }
  absl::StatusOr<InputFile> shared = opened.base->Share();
  if (!shared.ok()) return nullptr;
  auto file = std::make_unique<MappedFile>(*std::move(shared));
  if (file->Protect().ok() && file->leased()) return file;
  Log(LogLevel::kInfo,
      absl::StrCat(opened.key.Describe(), " is read, not mapped, as its file got no lease"));
  return nullptr;
}

absl::StatusOr<BufferPtr> TensorLoader::Read(const Caller& owner, const Opened& opened,
                                             const Tensor& unread) {
  const size_t start = opened.data_offset();
  std::unique_ptr<MappedFile> leased = Lease(opened);
  if (unread.on_host() || leased == nullptr || opened.log != nullptr) {
    TD_RETURN_IF_ERROR(Charge(owner, unread));
  }
  TD_ASSIGN_OR_RETURN(BufferPtr buffer,
                      leased != nullptr ? leased->Map(start, unread.bytes(), /*is_private=*/true)
                                        : AllocateHost(unread.bytes()));
  // The check reads the file and not the mapping, where a bad block would end the process.
  size_t at = 0;
  TD_RETURN_IF_ERROR(opened.ReadBase([&](std::string_view piece) {
    const size_t header = std::min(piece.size(), start - std::min(start, at));
    if (leased == nullptr && header < piece.size()) {
      std::memcpy(buffer->data() + (at + header - start), &piece[header], piece.size() - header);
    }
    at += piece.size();
    return owner.cancellation.status();
  }));
  TD_RETURN_IF_ERROR(opened.Replay(
      GrantOf(scheduler_.parts().admission),
      [&](size_t offset, size_t /*bytes*/, absl::FunctionRef<void(std::byte*)> change) {
        change(buffer->data() + offset);
        return owner.cancellation.status();
      }));
  if (leased != nullptr) {
    const absl::MutexLock lock(mutex_);
    arrivals_.push_back({opened.key, opened.entry.file, std::move(leased), buffer});
    ++mappings_;
  }
  return buffer;
}

std::vector<Key> TensorLoader::Guard() {
  {
    const absl::MutexLock lock(mutex_);
    guarded_.splice(guarded_.end(), arrivals_);
  }
  std::vector<Key> disturbed;
  mappings_ -= guarded_.remove_if([&](const Mapping& mapping) {
    if (mapping.buffer.expired()) return true;
    if (!mapping.leased->WriterWaits()) return false;
    // While this is held, no update begins in place; one that has begun is waited for.
    const BufferPtr reading = mapping.buffer.lock();
    if (reading == nullptr) return true;
    while (scheduler_.parts().store.IsHeld(*reading)) absl::SleepFor(absl::Milliseconds(1));
    const absl::Status moved = mapping.leased->MoveToMemory(nullptr, absl::InfiniteFuture());
    Log(moved.ok() ? LogLevel::kWarn : LogLevel::kError,
        absl::StrCat(mapping.key.Describe(), ": another process has opened ",
                     BasePath(mapping.file, Kind::kTensor), " for writing, ",
                     moved.ok() ? "so the tensor is now in memory" : moved.message()));
    if (!moved.ok()) return false;
    folder_.SetDamaged(mapping.key, mapping.file, true);
    disturbed.push_back(mapping.key);
    return true;
  });
  return disturbed;
}

}  // namespace tensord::durable
