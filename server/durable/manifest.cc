#include "server/durable/manifest.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "kernels/tensor/error.h"
#include "server/durable/coding.h"
#include "server/telemetry/log.h"

namespace tensord::durable {
namespace {

constexpr char kName[] = "MANIFEST";
constexpr char kNewName[] = "MANIFEST.new";
constexpr std::string_view kGreeting = "tensord data folder, layout ";
constexpr uint64_t kLayout = 1;
constexpr size_t kHeaderBytes = 4096;
// A seal says how much of the file has been synced: a bad record below that is damage, and one
// above it a write that never ended. They take turns, in sectors of their own, so that one is whole
// wherever the power fails.
constexpr std::array<size_t, 2> kSealAt = {512, 1024};
constexpr size_t kSealBytes = 2 * kNumberBytes;
constexpr size_t kRoomForRemovals = size_t{256} << 10;
constexpr size_t kLeastWaste = size_t{256} << 10;  // That is worth a rewrite.

std::string Seal(uint64_t size) {
  std::string seal;
  PutNumber(seal, size);
  PutNumber(seal, Checksum(seal, 0));
  return seal;
}

std::string Header(uint64_t size) {
  std::string header = absl::StrCat(kGreeting, kLayout, "\n");
  header.resize(kHeaderBytes);
  for (const size_t at : kSealAt) header.replace(at, kSealBytes, Seal(size));
  return header;
}

std::string Record(std::string_view edits, uint64_t offset) {
  std::string text;
  PutText(text, edits);
  PutNumber(text, Checksum(text, offset));
  return text;
}

// Returns how many bytes are sealed.
absl::StatusOr<uint64_t> ReadHeader(std::string header) {
  const std::string_view line = std::string_view(header).substr(0, header.find('\n'));
  uint64_t layout = 0;
  if (line.starts_with(kGreeting) && absl::SimpleAtoi(line.substr(kGreeting.size()), &layout) &&
      layout > kLayout) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has layout ", layout, ", and this server knows layouts up to ", kLayout,
                     "; use the newer tensord that wrote it"));
  }
  if (header.size() < kHeaderBytes) return Damaged(kName, "its header is cut short");
  uint64_t sealed = 0;
  for (const size_t at : kSealAt) {
    const std::string seal = header.substr(at, kSealBytes);
    const uint64_t size = Fields(seal).Number();
    if (seal == Seal(size)) sealed = std::max(sealed, size);
    header.replace(at, kSealBytes, Seal(0));
  }
  if (header != Header(0)) return Damaged(kName, "it does not begin as a manifest does");
  if (sealed == 0) return Damaged(kName, "neither of its seals matches its checksum");
  return sealed;
}

}  // namespace

bool IsUncertain(const absl::Status& failure) { return ErrorReason(failure) == "COMMIT_UNCERTAIN"; }

absl::StatusOr<std::unique_ptr<Manifest>> Manifest::Open(FileSystem& files) {
  std::unique_ptr<Manifest> manifest(new Manifest(files));
  absl::StatusOr<FilePtr> file = files.Open(kName, FileSystem::Mode::kUpdate);
  if (absl::IsNotFound(file.status())) {
    TD_RETURN_IF_ERROR(manifest->Create());
    return manifest;
  }
  TD_ASSIGN_OR_RETURN(manifest->file_, std::move(file));
  TD_RETURN_IF_ERROR(manifest->Recover());
  return manifest;
}

absl::Status Manifest::Create() {
  TD_RETURN_IF_ERROR(files_.MakeFolder(kFilesFolder));
  TD_ASSIGN_OR_RETURN(const std::vector<std::string> names, files_.List(kFilesFolder));
  if (!names.empty()) {
    return absl::DataLossError(
        absl::StrCat(kName, " is missing, but ", kFilesFolder, "/ is not empty"));
  }
  TD_RETURN_IF_ERROR(files_.SyncFolder("."));
  return Rewrite();
}

absl::Status Manifest::Recover() {
  TD_ASSIGN_OR_RETURN(const uint64_t size, file_->Size());
  std::string bytes(std::min<uint64_t>(size, kHeaderBytes), '\0');
  TD_RETURN_IF_ERROR(file_->Read(0, bytes.size(), bytes.data()));
  TD_ASSIGN_OR_RETURN(const uint64_t sealed, ReadHeader(bytes));
  if (size < sealed) {
    return Damaged(kName, absl::StrCat("it is cut short, from ", sealed, " bytes to ", size));
  }
  bytes.resize(size);
  TD_RETURN_IF_ERROR(file_->Read(0, size, bytes.data()));
  for (size_ = kHeaderBytes; size_ < size;) {
    const std::string_view rest = std::string_view(bytes).substr(size_);
    Fields fields(rest);
    const std::string_view edits = fields.Text();
    const uint64_t checksum = fields.Number();
    if (!fields.ok() || checksum != Checksum(rest.substr(0, kNumberBytes + edits.size()), size_)) {
      break;
    }
    if (!contents_.Apply(edits)) {
      return Damaged(kName, absl::StrCat("the record at byte ", size_, " makes no sense"));
    }
    size_ += edits.size() + 2 * kNumberBytes;
  }
  if (size_ < sealed) {
    return Damaged(kName,
                   absl::StrCat("the record at byte ", size_, " does not match its checksum"));
  }
  if (size_ < size) {
    Log(LogLevel::kWarn, absl::StrCat("dropping the last ", size - size_, " bytes of ", kName,
                                      ", a write that never ended and was not acknowledged"));
    TD_RETURN_IF_ERROR(file_->Truncate(size_));
  }
  // The last server may have ended before these were synced, and now they will be relied on.
  if (size_ > sealed) {
    TD_RETURN_IF_ERROR(
        file_->Write(sealed, std::string_view(bytes).substr(sealed, size_ - sealed)));
  }
  TD_RETURN_IF_ERROR(file_->Sync());
  if (size_ > sealed && file_->Write(kSealAt[next_seal_], Seal(size_)).ok()) next_seal_ ^= 1;
  TD_RETURN_IF_ERROR(files_.SyncFolder("."));
  TD_RETURN_IF_ERROR(files_.Remove(kNewName));
  rewrite_at_ = kLeastWaste;
  for (const std::string& piece : EncodeEntries(contents_)) rewrite_at_ += 2 * piece.size();
  return absl::OkStatus();
}

absl::Status Manifest::Commit(std::string_view edits, bool frees) {
  Waiter me{.edits = edits, .frees = frees};
  std::vector<Waiter*> group;
  {
    const absl::MutexLock lock(mutex_);
    queue_.push_back(&me);
    const auto ready = [&] { return me.done || !led_; };
    mutex_.Await(absl::Condition(&ready));
    if (me.done) return me.status;
    led_ = true;
    group.swap(queue_);
  }
  WriteGroup(group);
  {
    const absl::MutexLock lock(mutex_);
    for (Waiter* waiter : group) {
      if (waiter->status.ok()) contents_.Apply(waiter->edits);
      waiter->done = true;
    }
  }
  if (me.status.ok() && size_ >= rewrite_at_) {
    rewrite_at_ = size_ + kLeastWaste;
    if (const absl::Status status = Rewrite(); !status.ok()) {
      Log(LogLevel::kWarn, absl::StrCat(kName, " stays long for now: ", status.message()));
    }
  }
  const absl::MutexLock lock(mutex_);
  led_ = false;
  return me.status;
}

absl::Status Manifest::Settle() { return tail_unknown_ ? Commit("", true) : absl::OkStatus(); }

void Manifest::WriteGroup(const std::vector<Waiter*>& group) {
  const absl::Status repaired = Repair();
  std::string edits;
  for (Waiter* waiter : group) {
    waiter->status = repaired;
    if (repaired.ok() && !waiter->frees) {
      waiter->status = MakeRoom(edits.size() + waiter->edits.size());
    }
    if (waiter->status.ok()) edits.append(waiter->edits);
  }
  if (edits.empty()) return;
  const absl::Status status = Append(edits);
  for (Waiter* waiter : group) waiter->status.Update(status);
}

absl::Status Manifest::MakeRoom(size_t bytes) {
  if (size_ + bytes + kRoomForRemovals <= reserved_) return absl::OkStatus();
  const uint64_t wanted = bytes + kRoomForRemovals + kRoomForRemovals / 4;
  TD_RETURN_IF_ERROR(file_->Reserve(size_, wanted));
  reserved_ = size_ + wanted;
  return absl::OkStatus();
}

absl::Status Manifest::Append(std::string_view edits) {
  const std::string record = Record(edits, size_);
  absl::Status status = file_->Write(size_, record);
  if (status.ok()) status = file_->Sync();
  if (status.ok()) {
    size_ += record.size();
    // The next sync takes it along. If it is lost, the one before is still true.
    if (file_->Write(kSealAt[next_seal_], Seal(size_)).ok()) next_seal_ ^= 1;
    return status;
  }
  // A second sync could report success for pages that the first one dropped, so the record is
  // taken back instead.
  tail_unknown_ = true;
  if (Repair().ok()) return status;
  return MakeError(absl::StatusCode::kInternal, "COMMIT_UNCERTAIN", "data-dir",
                   absl::StrCat(status.message(), "; the old value is served, but a restart ",
                                "before the next durable write may bring the new one"));
}

absl::Status Manifest::Repair() {
  if (name_unsynced_) TD_RETURN_IF_ERROR(files_.SyncFolder("."));
  name_unsynced_ = false;
  if (!tail_unknown_) return absl::OkStatus();
  reserved_ = 0;
  TD_RETURN_IF_ERROR(file_->Truncate(size_));
  TD_RETURN_IF_ERROR(file_->Sync());
  tail_unknown_ = false;
  MakeRoom(0).IgnoreError();  // Cutting the file gave its room back.
  return absl::OkStatus();
}

absl::Status Manifest::Rewrite() {
  std::vector<std::string> pieces = EncodeEntries(contents_);
  Inspect([&](const Contents& contents) { pieces.push_back(EncodeRest(contents)); });
  uint64_t size = kHeaderBytes;
  FilePtr file;
  const auto write = [&]() -> absl::Status {
    // The retired files that have been forgotten must not come back.
    TD_RETURN_IF_ERROR(files_.SyncFolder(kFilesFolder));
    TD_ASSIGN_OR_RETURN(file, files_.Open(kNewName, FileSystem::Mode::kCreate));
    for (const std::string& piece : pieces) {
      const std::string record = Record(piece, size);
      TD_RETURN_IF_ERROR(file->Write(size, record));
      size += record.size();
    }
    TD_RETURN_IF_ERROR(file->Write(0, Header(size)));
    TD_RETURN_IF_ERROR(file->Reserve(size, kRoomForRemovals));
    TD_RETURN_IF_ERROR(file->Sync());
    return files_.Rename(kNewName, kName);
  };
  if (absl::Status status = write(); !status.ok()) {
    files_.Remove(kNewName).IgnoreError();
    return status;
  }
  file_ = std::move(file);
  size_ = size;
  reserved_ = size + kRoomForRemovals;
  rewrite_at_ = 2 * size + kLeastWaste;
  name_unsynced_ = true;
  return Repair();
}

std::optional<Entry> Manifest::Find(const Key& key) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto it = contents_.entries.find(key);
  return it == contents_.entries.end() ? std::nullopt : std::optional(it->second);
}

void Manifest::Inspect(absl::FunctionRef<void(const Contents&)> read) const {
  const absl::ReaderMutexLock lock(mutex_);
  read(contents_);
}

void Manifest::Forget(uint64_t file) {
  const absl::MutexLock lock(mutex_);
  contents_.retired.erase(file);
}

}  // namespace tensord::durable
