// Opening and committing. Reading and folding are in folder_reading.cc.
#include "server/durable/folder.h"

#include <algorithm>

#include "kernels/tensor/error.h"
#include "server/durable/coding.h"
#include "server/durable/file_names.h"
#include "server/durable/tidy.h"
#include "server/telemetry/log.h"

namespace tensord::durable {
namespace {

// What an entry counts against the limits: even the smallest file takes a block.
int64_t Cost(const Entry& entry) {
  return static_cast<int64_t>(std::max<uint64_t>(entry.base.bytes, 4096));
}

// A fold writes the base again, so from here on it costs at most twice what was logged.
bool IsDue(const Entry& entry) { return entry.log.bytes >= entry.base.bytes / 2; }
// Updates wait for the fold rather than outrun it.
bool IsOverdue(const Entry& entry) { return entry.log.bytes >= entry.base.bytes; }

}  // namespace

Folder::KeyLock::KeyLock(absl::Mutex& mutex, std::set<Key>& taken, std::vector<Key> keys)
    : mutex_(mutex), taken_(taken), keys_(std::move(keys)) {
  const auto free = [&] {
    return std::ranges::none_of(keys_, [&](const Key& key) { return taken_.contains(key); });
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&free));
  taken_.insert(keys_.begin(), keys_.end());
}

Folder::KeyLock::~KeyLock() {
  const absl::MutexLock lock(mutex_);
  for (const Key& key : keys_) taken_.erase(key);
}

absl::StatusOr<std::unique_ptr<Folder>> Folder::Open(std::unique_ptr<FileSystem> files,
                                                     uint64_t max_bytes, MemoryGrant grant) {
  std::unique_ptr<Folder> folder(new Folder(std::move(files), max_bytes, std::move(grant)));
  TD_ASSIGN_OR_RETURN(folder->manifest_, Manifest::Open(*folder->files_));
  TD_ASSIGN_OR_RETURN(folder->last_file_, Tidy(*folder->files_, *folder->manifest_));
  folder->manifest_->Inspect([&](const Contents& contents) {
    for (const auto& [key, entry] : contents.entries) {
      folder->used_ += Cost(entry);
      folder->used_by_[key.space] += Cost(entry);
    }
  });
  return folder;
}

absl::Status Folder::Commit(absl::Span<Change> changes, uint64_t quota) {
  if (changes.empty()) return absl::OkStatus();
  int64_t growth = 0;
  for (const Change& change : changes) {
    const std::optional<Entry> old = manifest_->Find(change.key);
    if (!change.is_update) {
      growth += (change.write ? Cost(change.entry) : 0) - (old ? Cost(*old) : 0);
    } else if (old && !old->damaged && IsOverdue(*old)) {
      TD_RETURN_IF_ERROR(Fold(change.key, [] { return absl::OkStatus(); }));
    }
  }
  const std::string& space = changes[0].key.space;
  TD_RETURN_IF_ERROR(Claim(space, std::max<int64_t>(growth, 0), quota));

  std::vector<std::pair<Key, Entry>> replaced;
  absl::Status status = WriteFiles(changes);
  if (status.ok()) status = Record(changes, replaced);
  Claim(space, status.ok() ? std::min<int64_t>(growth, 0) : -std::max<int64_t>(growth, 0), 0)
      .IgnoreError();
  if (status.ok()) {
    for (const auto& [key, entry] : replaced) Retire(key, entry);
  } else if (!IsUncertain(status)) {
    for (const Change& change : changes) {
      if (change.write && change.entry.file != 0) {
        files_->Remove(NewPath(change.entry.file)).IgnoreError();
      }
    }
  }
  return status;
}

absl::Status Folder::Claim(const std::string& space, int64_t bytes, uint64_t quota) {
  const absl::MutexLock lock(mutex_);
  uint64_t& own = used_by_[space];
  if (bytes > 0 && quota != 0 && own + bytes > quota) {
    return LimitExceeded("token-file", absl::StrCat("the durable files of ", Quote(space),
                                                    " would take ", FormatBytes(own + bytes),
                                                    ", and its quota is ", FormatBytes(quota)));
  }
  if (bytes > 0 && used_ + bytes > max_bytes_) {
    return LimitExceeded("max-data-size",
                         absl::StrCat("durable files would take ", FormatBytes(used_ + bytes),
                                      ", and the limit is ", FormatBytes(max_bytes_)));
  }
  own += bytes;
  used_ += bytes;
  return absl::OkStatus();
}

absl::Status Folder::WriteFiles(absl::Span<Change> changes) {
  bool any = false;
  for (Change& change : changes) {
    if (!change.write) continue;
    TD_RETURN_IF_ERROR(WriteBase(change));
    any = true;
  }
  return any ? files_->SyncFolder(kFilesFolder) : absl::OkStatus();
}

absl::Status Folder::WriteBase(Change& change) {
  change.entry.file = ++last_file_;
  TD_ASSIGN_OR_RETURN(const FilePtr file,
                      files_->Open(NewPath(change.entry.file), FileSystem::Mode::kCreate));
  // A file that cannot fit is refused before it has filled the disk for everybody.
  constexpr uint64_t kLarge = uint64_t{1} << 20;
  if (change.entry.base.bytes >= kLarge) {
    TD_RETURN_IF_ERROR(file->Reserve(0, change.entry.base.bytes));
  }
  RunningChecksum checksum;
  uint64_t size = 0;
  TD_RETURN_IF_ERROR(change.write([&](std::string_view bytes) {
    checksum.Add(bytes);
    return file->Write(std::exchange(size, size + bytes.size()), bytes);
  }));
  change.entry.base = {size, checksum.value()};
  return file->Sync();
}

absl::Status Folder::WriteRows(Change& change, const Entry& old) {
  if (old.damaged) {
    return Damaged(BasePath(old.file, Kind::kTensor), "its rows cannot be updated; store it whole");
  }
  Entry entry = old;
  entry.version = change.entry.version;
  entry.idle_seconds = change.entry.idle_seconds;
  change.entry = entry;
  if (change.rows.empty()) return absl::OkStatus();
  // A commit that failed may still name the bytes that these are about to replace.
  TD_RETURN_IF_ERROR(manifest_->Settle());
  const bool first = old.log.bytes == 0;
  TD_ASSIGN_OR_RETURN(const FilePtr log,
                      files_->Open(LogPath(old.file),
                                   first ? FileSystem::Mode::kCreate : FileSystem::Mode::kUpdate));
  absl::Status status;
  for (const RowUpdate& update : change.rows) {
    if (status.ok()) status = AppendRows(*log, update, entry.log);
  }
  if (status.ok()) status = log->Sync();
  if (status.ok() && first) status = files_->SyncFolder(kFilesFolder);
  if (!status.ok()) log->Truncate(old.log.bytes).IgnoreError();
  change.entry = std::move(entry);
  return status;
}

absl::Status Folder::Record(absl::Span<Change> changes,
                            std::vector<std::pair<Key, Entry>>& replaced) {
  std::vector<Key> keys;
  for (const Change& change : changes) keys.push_back(change.key);
  const KeyLock lock(mutex_, changing_, std::move(keys));
  std::string edits;
  bool frees = true;
  for (Change& change : changes) {
    std::optional<Entry> old = manifest_->Find(change.key);
    if (change.is_update) {
      if (!old) return absl::InternalError(change.key.Describe() + " has no file to update");
      TD_RETURN_IF_ERROR(WriteRows(change, *old));
    } else if (old) {
      replaced.emplace_back(change.key, *std::move(old));
    }
    if (change.write || change.is_update) {
      PutEntry(edits, change.key, change.entry);
      frees = false;
    } else {
      PutRemoval(edits, change.key);
    }
  }
  TD_RETURN_IF_ERROR(manifest_->Commit(edits, frees));
  for (const Change& change : changes) {
    if (change.write) Name(change.entry.file, change.key.kind);
    if (!change.is_update || !IsDue(change.entry)) continue;
    const absl::MutexLock due_lock(mutex_);
    due_.insert(change.key);
  }
  return absl::OkStatus();
}

// If this fails, the file is read under the name that it has, until the next start.
void Folder::Name(uint64_t file, Kind kind) {
  const absl::Status status = files_->Rename(NewPath(file), BasePath(file, kind));
  if (!status.ok()) Log(LogLevel::kWarn, status.message());
}

void Folder::Retire(const Key& key, const Entry& entry) {
  absl::ReleasableMutexLock lock(mutex_);
  const bool damaged = unrecorded_damage_.erase(entry.file) != 0 || entry.damaged;
  lock.Release();
  if (damaged) return SetAside(*files_, key, entry);
  const absl::Status status = RemoveFiles(*files_, entry.file, key.kind);
  if (status.ok()) return manifest_->Forget(entry.file);
  Log(LogLevel::kWarn, absl::StrCat(status.message(), "; the next start will try again"));
}

void Folder::SetDamaged(const Key& key, uint64_t file, bool damaged) {
  const KeyLock lock(mutex_, changing_, {key});
  std::optional<Entry> entry = manifest_->Find(key);
  if (!entry || entry->file != file || entry->damaged == damaged) return;
  entry->damaged = damaged;
  std::string edits;
  PutEntry(edits, key, *entry);
  const absl::Status status = manifest_->Commit(edits, /*frees=*/true);
  if (status.ok() || !damaged) return;
  Log(LogLevel::kError, status.message());
  const absl::MutexLock unrecorded_lock(mutex_);
  unrecorded_damage_.insert(file);
}

std::set<Key> Folder::TakeDue() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(due_, {});
}

uint64_t Folder::used_bytes() const {
  const absl::MutexLock lock(mutex_);
  return used_;
}

}  // namespace tensord::durable
