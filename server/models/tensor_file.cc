#include "server/models/tensor_file.h"

#include "absl/container/flat_hash_set.h"
#include "formats/safetensors.h"
#include "kernels/tensor/host_memory.h"
#include "server/models/program_build.h"
#include "server/models/wait.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

// A process may have only some 65,000 mappings, so small tensors get none.
constexpr size_t kSmallestMapped = size_t{64} << 10;
// Together well within the 45 s for which the system holds a writer back.
constexpr absl::Duration kTimeToCopy = absl::Seconds(20);
constexpr absl::Duration kTimeForReaders = absl::Seconds(5);

// Kernels need aligned elements, and the bytes of a bool have to be checked.
bool CanBeMapped(const StoredTensor& stored) {
  return stored.bytes >= kSmallestMapped && stored.offset % SizeOf(stored.dtype) == 0 &&
         stored.dtype != DType::kBool;
}

absl::StatusOr<BufferPtr> ReadResident(const InputFile& file, const StoredTensor& stored,
                                       Scheduler& scheduler, Reservation& memory) {
  TD_ASSIGN_OR_RETURN(BufferPtr buffer, AllocateHost(stored.bytes));
  buffer->set_charge(memory.Split(stored.bytes));
  TD_RETURN_IF_ERROR(scheduler.parts().admission.MakeResident(*buffer));
  TD_RETURN_IF_ERROR(file.Read(stored.offset, stored.bytes, buffer->data()));
  if (stored.dtype == DType::kBool) {
    TD_RETURN_IF_ERROR(
        CheckBoolBytes({reinterpret_cast<const char*>(buffer->data()), stored.bytes}, 0));
  }
  return buffer;
}

absl::StatusOr<std::vector<StoredTensor>> ReadIndex(const InputFile& file, Scheduler& scheduler,
                                                    const Caller& caller) {
  TD_ASSIGN_OR_RETURN(Reservation first, Wait(scheduler.Reserve(caller, 0)));
  Allowance memory(std::move(first));
  absl::StatusOr<std::vector<StoredTensor>> index = ReadSafetensorsIndex(file, memory);
  if (!index.ok()) return Final(scheduler, memory, index.status());
  return index;
}

}  // namespace

absl::Status TensorFile::Read(const Path& path, Footprint& footprint) {
  TD_ASSIGN_OR_RETURN(InputFile opened, footprint.Open(path));
  mapping_ = std::make_unique<MappedFile>(std::move(opened));
  const InputFile& file = mapping_->file();
  const absl::Status safe = mapping_->Protect();
  TD_ASSIGN_OR_RETURN(const std::vector<StoredTensor> index, ReadIndex(file, scheduler_, caller_));

  size_t to_read = 0;
  std::string why_read;
  for (const StoredTensor& stored : index) {
    if (safe.ok() && CanBeMapped(stored)) continue;
    to_read += stored.bytes;
    if (stored.bytes < kSmallestMapped || stored.dtype == DType::kBool) continue;
    why_read = safe.ok() ? absl::StrCat("tensor ", Quote(stored.name), " is not aligned")
                         : std::string(safe.message());
  }
  if (!why_read.empty()) {
    why_read = absl::StrCat(FormatBytes(to_read), " must be read, not mapped, as ", why_read);
    Log(LogLevel::kWarn, absl::StrCat("tensors ", Quote(name_), ": ", why_read));
  }
  absl::StatusOr<Reservation> memory = Wait(scheduler_.Reserve(caller_, to_read));
  if (!memory.ok()) return Within(why_read, memory.status());

  for (const StoredTensor& stored : index) {
    TD_RETURN_IF_ERROR(caller_.cancellation.status());
    std::string name = absl::StrCat(name_, "/", stored.name);
    TD_RETURN_IF_ERROR(caller_.scope.CheckName(name));
    absl::StatusOr<BufferPtr> buffer = safe.ok() && CanBeMapped(stored)
                                           ? mapping_->Map(stored.offset, stored.bytes)
                                           : ReadResident(file, stored, scheduler_, *memory);
    if (!buffer.ok()) return Within("tensor " + Quote(stored.name), buffer.status());
    unpublished_[std::move(name)] = {
        .dtype = stored.dtype, .shape = stored.shape, .buffer = *std::move(buffer)};
  }
  if (!mapping_->InUse()) mapping_.reset();
  return absl::OkStatus();
}

absl::Status TensorFile::Publish(const TensorFile* earlier) {
  std::vector<Store::Write> writes;
  writes.reserve(unpublished_.size());
  for (const auto& [name, tensor] : unpublished_) {
    writes.push_back({.name = name, .tensor = tensor, .idle_seconds = 0});
  }
  TD_RETURN_IF_ERROR(Wait(Commit(absl::MakeSpan(writes), earlier)));
  for (const Store::Write& write : writes) versions_.emplace(write.name, write.version);
  unpublished_.clear();
  return absl::OkStatus();
}

// Only new names can pass a limit.
void TensorFile::Withdraw() const { Wait(Commit({}, this)).IgnoreError(); }

Task<absl::Status> TensorFile::Commit(absl::Span<Store::Write> writes,
                                      const TensorFile* withdrawn) const {
  absl::flat_hash_set<std::string_view> written;
  for (const Store::Write& write : writes) written.insert(write.name);
  std::vector<std::string_view> names(written.begin(), written.end());
  std::vector<Store::Lookup> leftovers;
  if (withdrawn != nullptr) {
    for (const auto& [name, version] : withdrawn->versions_) {
      if (written.contains(name)) continue;
      names.push_back(name);
      leftovers.push_back({.name = name, .version = version});
    }
  }
  if (names.empty()) co_return absl::OkStatus();
  const auto take = [&](auto done) {
    scheduler_.turns().Take(caller_.scope, names, std::move(done));
  };
  const Turns::Turn turn = co_await Await<Turns::Turn>(take);
  Store& store = scheduler_.parts().store;
  std::vector<std::string_view> releases;
  for (Store::Lookup& lookup : leftovers) {
    const std::optional<absl::Status> ours =
        store.TryRead(caller_.scope, absl::MakeSpan(&lookup, 1));
    if (ours && ours->ok()) releases.push_back(lookup.name);
  }
  co_return store.Commit(caller_.scope, writes, releases).status();
}

bool TensorFile::Guard() {
  if (mapping_ != nullptr && !mapping_->InUse()) mapping_.reset();
  if (mapping_ == nullptr) return false;
  if (!(mapping_->leased() ? mapping_->WriterWaits() : mapping_->WasWritten())) return true;
  detached_ = true;
  if (!mapping_->leased()) {
    Lose(absl::FailedPreconditionError(
        "its file is read-only, but was written in place while it was mapped; reload, and next "
        "time rename a new file over it"));
    mapping_.reset();
    return false;
  }
  const std::string_view what = "its file was opened for writing while it was mapped";
  const absl::Status moved = mapping_->MoveToMemory(&scheduler_, absl::Now() + kTimeToCopy);
  if (moved.ok()) {
    Log(LogLevel::kWarn, absl::StrCat("tensors ", Quote(name_), ": ", what,
                                      ", so they are in memory until the next reload"));
    mapping_.reset();
    return false;
  }
  Lose(Within(absl::StrCat(what, ", and the tensors could not be kept in memory"), moved));
  const absl::Time give_up = absl::Now() + kTimeForReaders;
  while (mapping_->InUse() && absl::Now() < give_up) absl::SleepFor(absl::Milliseconds(10));
  // For a reader that is this slow, passing the limit does less harm than wrong bytes or a fault.
  if (!mapping_->MoveToMemory(nullptr, absl::InfiniteFuture()).ok()) return true;
  mapping_.reset();
  return false;
}

void TensorFile::Lose(const absl::Status& why) {
  Log(LogLevel::kError, absl::StrCat("tensors ", Quote(name_), " are unloaded: ", why.message()));
  {
    const absl::MutexLock lock(mutex_);
    lost_ = why;
  }
  Withdraw();
}

absl::Status TensorFile::lost() const {
  const absl::MutexLock lock(mutex_);
  return lost_;
}

}  // namespace tensord
