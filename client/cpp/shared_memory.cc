#include "client/cpp/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"

namespace tensord::client {
namespace {

constexpr size_t kMostKinds = 4096;
constexpr size_t kLargestRegion = size_t{1} << 62;
// For how long no region is asked for that is as large as one that was refused.
constexpr std::chrono::seconds kRefusalTime(1);

// The socket may still do, and has its own retries.
bool MayPass(const Status& status) {
  return status.code == Code::kResourceExhausted || status.code == Code::kUnavailable;
}

Status Unusable(std::string_view what, const std::string& folder) {
  return {Code::kFailedPrecondition,
          absl::StrCat(what, "; if the server's folder is mounted elsewhere here, name that path"),
          std::string(kNoSharedMemory), folder};
}

Status CannotMake(size_t size, const std::string& folder, int error) {
  const std::string what = absl::StrCat("cannot make ", FormatBytes(size), " of shared memory in ",
                                        folder, ": ", std::generic_category().message(error));
  for (const int no_room : {ENOSPC, EDQUOT, ENOMEM, EFBIG, EMFILE, ENFILE}) {
    if (error == no_room) return {Code::kResourceExhausted, what};
  }
  return Unusable(what, folder);
}

// Maps a new file of at least `size` bytes, which has a name only until `share` has returned.
Result<std::span<std::byte>> MapNewFile(const std::string& folder, size_t size,
                                        absl::FunctionRef<Status(const std::string&)> share) {
  struct stat facts = {};
  struct statvfs system = {};
  std::array<char, 16> random = {};
  if (size > kLargestRegion) return CannotMake(size, folder, EFBIG);
  if (stat(folder.c_str(), &facts) != 0 || statvfs(folder.c_str(), &system) != 0 ||
      getentropy(random.data(), random.size()) != 0) {
    return CannotMake(size, folder, errno);
  }
  // A file of hugetlbfs holds whole huge pages.
  const size_t length = (size + system.f_bsize - 1) / system.f_bsize * system.f_bsize;
  const std::string name = "tensord-" + absl::BytesToHexString({random.data(), random.size()});
  const std::string path = absl::StrCat(folder, "/", name);
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return CannotMake(size, folder, errno);
  const absl::Cleanup closer = [file] { close(file); };
  {
    const absl::Cleanup unlinker = [&path] { unlink(path.c_str()); };
    // A folder that passes its group on is how two users share.
    if (fchmod(file, (facts.st_mode & S_ISGID) != 0 ? 0660 : 0600) != 0 ||
        ftruncate(file, static_cast<off_t>(length)) != 0) {
      return CannotMake(size, folder, errno);
    }
    TD_TRY(share(name));
  }
  // Only now, so that a process that is killed leaves no pages in the folder. With all of them
  // allocated, a full tmpfs cannot be a SIGBUS later.
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(file, 0, static_cast<off_t>(length));
  if (error != 0) return CannotMake(size, folder, error);
  void* const start =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
  if (start == MAP_FAILED) return CannotMake(size, folder, errno);
  return std::span(static_cast<std::byte*>(start), length);
}

}  // namespace

struct SharedMemory::Session {
  Session(const Channel& channel, uint64_t own_number, std::string own_folder)
      : number(own_number),
        folder(std::move(own_folder)),
        call(channel, "ShareMemory", Effect::kReads, options) {}

  const uint64_t number;
  const std::string folder;
  const CallOptions options = {.timeout = std::chrono::milliseconds::zero()};
  Call call;
};

SharedMemory::SharedMemory(const Channel& channel, SharedMemoryOptions options)
    : channel_(channel),
      options_(std::move(options)),
      pool_(std::make_shared<RegionPool>(options_.pool_bytes)) {}

SharedMemory::~SharedMemory() = default;

Status SharedMemory::Prepare(const Call& call) {
  if (has_met_server_ && !pool_->HasDropped()) return {};
  const Status status = InTurn(call, [&] {
    TD_TRY(Open(call));
    return ReleaseDropped(call);
  });
  return MayPass(status) ? Status() : status;
}

Result<std::optional<Place>> SharedMemory::Borrow(const Call& call, size_t size) {
  std::optional<Place> place = pool_->Take(size);
  if (place || size > std::min<uint64_t>(options_.pool_bytes, kLargestRegion)) return place;
  // Eight sizes to each doubling, so that tensors of about one size share a region.
  const size_t step = std::max(std::bit_floor(size) / 8, kSmallestRegion);
  size = (size + step - 1) / step * step;
  TD_TRY(InTurn(call, [&]() -> Status {
    if (size >= refused_size_ && Patience::Clock::now() < refused_until_) return {};
    if (!pool_->MakeRoom(size)) return {};
    Result<Place> made = MapPatiently(call, size, /*pooled=*/true);
    if (made.ok()) place = *made;
    if (!MayPass(made.status())) return made.status();
    refused_size_ = size;
    refused_until_ = Patience::Clock::now() + kRefusalTime;
    return {};
  }));
  return place;
}

Result<Place> SharedMemory::Allocate(const Call& call, size_t size) {
  Place place;
  TD_TRY(InTurn(call, [&]() -> Status {
    TD_ASSIGN_OR_RETURN(place, MapPatiently(call, std::max<size_t>(size, 1), /*pooled=*/false));
    return {};
  }));
  return place;
}

std::optional<std::vector<size_t>> SharedMemory::Expected(const std::string& kind) const {
  const absl::MutexLock lock(mutex_);
  const auto found = sizes_.find(kind);
  return found == sizes_.end() ? std::nullopt : std::optional(found->second);
}

void SharedMemory::Remember(const std::string& kind, std::vector<size_t> sizes) {
  const absl::MutexLock lock(mutex_);
  if (sizes_.size() >= kMostKinds) sizes_.clear();
  std::vector<size_t>& before = sizes_[kind];
  // Sizes that vary a little settle on the largest.
  for (size_t i = 0; i < std::min(sizes.size(), before.size()); ++i) {
    if (sizes[i] <= before[i] && before[i] / 2 <= sizes[i]) sizes[i] = before[i];
  }
  before = std::move(sizes);
}

Status SharedMemory::InTurn(const Call& call, absl::FunctionRef<Status()> work) {
  {
    const absl::MutexLock lock(mutex_);
    do {
      TD_TRY(call.CheckPatience());
    } while (!mutex_.AwaitWithTimeout(absl::Condition(&turn_is_free_),
                                      absl::FromChrono(Patience::kPollInterval)));
    turn_is_free_ = false;
  }
  const absl::Cleanup end_turn = [this] {
    const absl::MutexLock lock(mutex_);
    turn_is_free_ = true;
  };
  return work();
}

Status SharedMemory::Open(const Call& call) {
  const uint64_t number = pool_->session();
  if (session_ != nullptr && session_->number == number) return {};
  session_.reset();
  v1::GetServerInfoResponse info;
  TD_TRY(call.Ask("GetServerInfo", /*needs_key=*/true, info));
  if (info.shared_memory().empty()) {
    return {Code::kFailedPrecondition,
            "the client was asked for shared memory, but the server has no --shared-memory",
            std::string(kNoSharedMemory)};
  }
  session_ = std::make_unique<Session>(
      channel_, number, options_.folder.empty() ? info.shared_memory() : options_.folder);
  has_met_server_ = true;
  return {};
}

Status SharedMemory::Converse(const Call& call, const Call::Message& request,
                              Call::Message& reply) {
  Status status = session_->call.Converse(call, request, reply);
  if (status.ok()) return {};
  pool_->EndSession(session_->number);
  session_.reset();
  // A server that drains may end the call without an error.
  if (status.reason == kBadReply) return {Code::kUnavailable, "the server ended ShareMemory"};
  return status;
}

Status SharedMemory::ReleaseDropped(const Call& call) {
  for (const std::string& name : pool_->TakeDropped()) {
    v1::ShareMemoryRequest request;
    request.set_release(name);
    v1::ShareMemoryResponse reply;
    TD_TRY(Converse(call, request, reply));
  }
  return {};
}

Result<Place> SharedMemory::MapPatiently(const Call& call, size_t size, bool pooled) {
  Result<Place> place = Map(call, size, pooled);
  if (!MayPass(place.status()) || (session_ != nullptr && !pool_->DropIdle())) return place;
  return Map(call, size, pooled);
}

Result<Place> SharedMemory::Map(const Call& call, size_t size, bool pooled) {
  TD_TRY(Open(call));
  TD_TRY(ReleaseDropped(call));
  const uint64_t number = session_->number;
  const std::string folder = session_->folder;
  v1::ShareMemoryRequest request;
  v1::ShareMemoryResponse reply;
  const auto share = [&](const std::string& file) -> Status {
    request.set_file(file);
    TD_TRY(Converse(call, request, reply));
    if (!reply.has_error()) return {};
    Status error = ReadError(reply.error());
    if (MayPass(error)) return error;
    return Unusable(
        absl::StrCat("the server cannot use a file made in ", folder, ": ", error.message), folder);
  };
  const Result<std::span<std::byte>> mapping = MapNewFile(folder, size, share);
  if (mapping.ok()) return pool_->Adopt(number, reply.region(), *mapping, pooled);
  if (!reply.region().empty()) {
    request.Clear();
    request.set_release(reply.region());
    TD_TRY(Converse(call, request, reply));
  }
  return mapping.status();
}

}  // namespace tensord::client
