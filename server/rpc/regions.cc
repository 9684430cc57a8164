#include "server/rpc/regions.h"

#include <filesystem>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace tensord {

absl::StatusOr<std::unique_ptr<Regions>> Regions::Open(const std::string& folder,
                                                       size_t max_bytes) {
  std::unique_ptr<Regions> regions(new Regions(max_bytes));
  if (folder.empty()) return regions;
  absl::StatusOr<SharedFile> opened = SharedFile::OpenFolder(folder);
  if (!opened.ok()) return Within("--shared-memory", opened.status());
  regions->folder_.emplace(*std::move(opened));
  std::error_code error;
  regions->path_ = std::filesystem::absolute(folder, error);
  return regions;
}

absl::Status Regions::CheckOn() const {
  if (folder_) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "NO_SHARED_MEMORY", "shared-memory",
                   "this server has no shared memory; start it with --shared-memory and a Unix "
                   "socket, or send tensors within the messages");
}

absl::StatusOr<std::shared_ptr<const Mapping>> Regions::Map(const Caller& caller,
                                                            Request& request) {
  if (!folder_) return CheckOn();
  TD_ASSIGN_OR_RETURN(SharedFile file, folder_->Open(absl::StripPrefix(request.file, "/")));
  const size_t whole = file.size();
  const size_t size = request.size.value_or(whole - std::min(whole, request.offset));
  if (size == 0 || SaturatingAdd(request.offset, size) > whole) {
    return Invalid(Quote(request.file), " has ", whole, " bytes, but the region would have ", size,
                   " from byte ", request.offset, "; it needs at least one, all within the file");
  }
  request.size = size;
  if (size > bytes_.limit()) {
    return LimitExceeded("max-shared-memory",
                         absl::StrCat("the region would have ", FormatBytes(size),
                                      ", but all together may have ", FormatBytes(bytes_.limit())));
  }
  FairCount::Part bytes = bytes_.TryTake(caller.client, size);
  FairCount::Part one = count_.TryTake(caller.client);
  if (bytes == nullptr || one == nullptr) {
    return MakeError(
        absl::StatusCode::kUnavailable, "OVERLOADED", "max-shared-memory",
        absl::StrCat("this client can have no more of the ", count_.limit(), " regions and ",
                     FormatBytes(bytes_.limit()), " that may be mapped (--max-shared-memory); ",
                     "release some, or try again later"));
  }
  TD_ASSIGN_OR_RETURN(std::unique_ptr<Mapping> mapping,
                      Mapping::Map(std::move(file), request.offset, size));
  mapped_bytes_ += size;
  auto unmap = [this, bytes = std::move(bytes), one = std::move(one)](const Mapping* held) {
    mapped_bytes_ -= held->size();
    delete held;
  };
  return std::shared_ptr<const Mapping>(mapping.release(), std::move(unmap));
}

absl::StatusOr<Regions::Request> Regions::Add(const Caller& caller, Request request) {
  if (request.name.size() > Scope::kMaxNameBytes) {
    return Invalid("the region's name has ", request.name.size(), " bytes, but at most ",
                   Scope::kMaxNameBytes, " are allowed");
  }
  TD_ASSIGN_OR_RETURN(const std::shared_ptr<const Mapping> mapping, Map(caller, request));
  const bool registered = !request.name.empty();
  // Random, so that a client's name from before a restart finds nothing.
  if (!registered) request.name = absl::StrFormat("%016x", absl::Uniform<uint64_t>(absl::BitGen()));
  const std::string& space = caller.scope.space;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (key.first == space || entry.mapping->file() != mapping->file()) continue;
    return absl::PermissionDeniedError(
        absl::StrCat(Quote(request.file), " is shared with the holder of another token"));
  }
  if (!entries_.try_emplace({space, request.name}, request, registered, mapping).second) {
    return absl::AlreadyExistsError(
        absl::StrCat("there is a region ", Quote(request.name), " already; unregister it first"));
  }
  return request;
}

void Regions::Remove(const std::string& space, const std::string& name) {
  decltype(entries_)::node_type removed;  // Unmapped after the lock is released.
  const absl::MutexLock lock(mutex_);
  removed = entries_.extract({space, name});
}

std::vector<Regions::Request> Regions::ListRegistered(const std::string& space) const {
  std::vector<Request> list;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (key.first == space && entry.registered) list.push_back(entry.request);
  }
  return list;
}

absl::StatusOr<SharedSpan> Regions::Find(const std::string& space, std::string_view name,
                                         size_t offset, size_t size) const {
  TD_RETURN_IF_ERROR(CheckOn());
  SharedSpan span{.region = name, .offset = offset, .size = size};
  if (name.size() <= Scope::kMaxNameBytes) {
    const absl::ReaderMutexLock lock(mutex_);
    const auto it = entries_.find({space, std::string(name)});
    if (it != entries_.end()) span.mapping = it->second.mapping;
  }
  if (span.mapping == nullptr) {
    return MakeError(
        absl::StatusCode::kNotFound, "REGION_NOT_FOUND", name,
        absl::StrCat("there is no region ", Quote(name), " of shared memory; a region ",
                     "goes when it is released, or its call or the server ends"));
  }
  if (SaturatingAdd(offset, size) > span.mapping->size()) {
    return Invalid(size, " bytes from byte ", offset, " do not lie within the region ", Quote(name),
                   ", which has ", span.mapping->size());
  }
  return span;
}

}  // namespace tensord
