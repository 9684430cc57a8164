// Reading an entry, and folding its log.
#include <algorithm>

#include "kernels/tensor/error.h"
#include "server/durable/coding.h"
#include "server/durable/file_names.h"
#include "server/durable/folder.h"
#include "server/durable/tidy.h"

namespace tensord::durable {
namespace {

constexpr uint64_t kPiece = uint64_t{256} << 10;

// Returns the checksum.
absl::StatusOr<uint64_t> ReadAll(File& file, uint64_t size, Sink take) {
  RunningChecksum checksum;
  std::string piece;
  for (uint64_t at = 0; at < size; at += piece.size()) {
    piece.resize(std::min(kPiece, size - at));
    TD_RETURN_IF_ERROR(file.Read(at, piece.size(), piece.data()));
    checksum.Add(piece);
    TD_RETURN_IF_ERROR(take(piece));
  }
  return checksum.value();
}

}  // namespace

absl::Status Opened::ReadBase(Sink take) const {
  TD_ASSIGN_OR_RETURN(const uint64_t checksum, ReadAll(*base, entry.base.bytes, take));
  if (checksum == entry.base.checksum) return absl::OkStatus();
  return Damaged(BasePath(entry.file, key.kind), "it does not match its checksum");
}

absl::Status Opened::Replay(const MemoryGrant& grant, TableEditor edit) const {
  if (log == nullptr) return absl::OkStatus();
  const std::string path = LogPath(entry.file);
  return ReadRecords(*log, path, {}, entry.log, grant, [&](std::string_view record) {
    return ApplyRecord(record, path, data_bytes(), edit);
  });
}

absl::StatusOr<Opened> Folder::OpenEntry(const Key& key, uint64_t version) {
  const KeyLock lock(mutex_, changing_, {key});
  const std::optional<Entry> entry = manifest_->Find(key);
  if (!entry || entry->version != version) return absl::AbortedError("it has been replaced");
  return OpenFiles(key, *entry);
}

absl::StatusOr<Opened> Folder::OpenFiles(const Key& key, const Entry& entry) {
  Opened opened{.key = key, .entry = entry};
  const std::string path = BasePath(entry.file, key.kind);
  absl::StatusOr<FilePtr> file = files_->Open(path, FileSystem::Mode::kRead);
  if (absl::IsNotFound(file.status())) {
    file = files_->Open(NewPath(entry.file), FileSystem::Mode::kRead);
  }
  if (absl::IsNotFound(file.status())) return Damaged(path, "it is missing");
  TD_ASSIGN_OR_RETURN(opened.base, std::move(file));
  TD_ASSIGN_OR_RETURN(const uint64_t size, opened.base->Size());
  if (size != entry.base.bytes) {
    return Damaged(path,
                   absl::StrCat("it has ", size, " bytes, and should have ", entry.base.bytes));
  }
  if (entry.log.bytes == 0) return opened;
  file = files_->Open(LogPath(entry.file), FileSystem::Mode::kRead);
  if (absl::IsNotFound(file.status())) return Damaged(LogPath(entry.file), "it is missing");
  TD_ASSIGN_OR_RETURN(opened.log, std::move(file));
  TD_RETURN_IF_ERROR(opened.log->Size().status());
  return opened;
}

absl::Status Folder::Fold(const Key& key, absl::FunctionRef<absl::Status()> go_on) {
  const uint64_t before = manifest_->Find(key).value_or(Entry()).file;
  const KeyLock folding(mutex_, folding_, {key});
  absl::StatusOr<Opened> old;
  {
    const KeyLock lock(mutex_, changing_, {key});
    const std::optional<Entry> entry = manifest_->Find(key);
    // With another file, it has been folded or replaced during the wait.
    if (!entry || entry->file != before || entry->log.bytes == 0 || entry->damaged) {
      return absl::OkStatus();
    }
    old = OpenFiles(key, *entry);
  }
  absl::Status status = old.status();
  if (status.ok()) {
    const uint64_t file = ++last_file_;
    const absl::StatusOr<Extent> base = WriteFolded(*old, file, go_on);
    status = base.ok() ? CommitFolded(*old, file, *base) : base.status();
    if (status.ok()) Retire(key, old->entry);
    if (!status.ok() && !IsUncertain(status)) RemoveFiles(*files_, file, key.kind).IgnoreError();
  }
  if (absl::IsDataLoss(status)) SetDamaged(key, before, true);
  return absl::IsAborted(status) ? absl::OkStatus() : status;
}

// Works from file to file, so it takes neither memory nor the resident tensor.
absl::StatusOr<Extent> Folder::WriteFolded(const Opened& old, uint64_t file,
                                           absl::FunctionRef<absl::Status()> go_on) {
  TD_ASSIGN_OR_RETURN(const FilePtr base, files_->Open(NewPath(file), FileSystem::Mode::kCreate));
  TD_RETURN_IF_ERROR(base->Reserve(0, old.entry.base.bytes));
  uint64_t size = 0;
  TD_RETURN_IF_ERROR(old.ReadBase([&](std::string_view piece) {
    TD_RETURN_IF_ERROR(go_on());
    return base->Write(std::exchange(size, size + piece.size()), piece);
  }));
  std::vector<std::byte> row;
  const uint64_t start = old.data_offset();
  TD_RETURN_IF_ERROR(old.Replay(
      grant_, [&](size_t offset, size_t bytes, absl::FunctionRef<void(std::byte*)> change) {
        TD_RETURN_IF_ERROR(go_on());
        row.resize(bytes);
        TD_RETURN_IF_ERROR(base->Read(start + offset, bytes, row.data()));
        change(row.data());
        return base->Write(start + offset, {reinterpret_cast<const char*>(row.data()), bytes});
      }));
  TD_ASSIGN_OR_RETURN(const uint64_t checksum,
                      ReadAll(*base, size, [&](std::string_view) { return go_on(); }));
  TD_RETURN_IF_ERROR(base->Sync());
  TD_RETURN_IF_ERROR(files_->SyncFolder(kFilesFolder));
  return Extent{size, checksum};
}

// The updates that came meanwhile begin the new file's log.
absl::Status Folder::CommitFolded(const Opened& old, uint64_t file, Extent base) {
  const KeyLock lock(mutex_, changing_, {old.key});
  std::optional<Entry> entry = manifest_->Find(old.key);
  if (!entry || entry->file != old.entry.file || entry->damaged) {
    return absl::AbortedError("it has been replaced");
  }
  const Extent logged = std::exchange(entry->log, {});
  if (logged != old.entry.log) {
    TD_ASSIGN_OR_RETURN(const FilePtr log, files_->Open(LogPath(file), FileSystem::Mode::kCreate));
    TD_RETURN_IF_ERROR(ReadRecords(
        *old.log, LogPath(old.entry.file), old.entry.log, logged, grant_,
        [&](std::string_view record) { return AppendRecord(*log, record, entry->log); }));
    TD_RETURN_IF_ERROR(log->Sync());
    TD_RETURN_IF_ERROR(files_->SyncFolder(kFilesFolder));
  }
  entry->file = file;
  entry->base = base;
  std::string edits;
  PutEntry(edits, old.key, *entry);
  TD_RETURN_IF_ERROR(manifest_->Commit(edits));
  Name(file, old.key.kind);
  return absl::OkStatus();
}

}  // namespace tensord::durable
