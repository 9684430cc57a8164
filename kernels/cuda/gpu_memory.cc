#include "kernels/cuda/gpu_memory.h"

#include <algorithm>
#include <bit>

#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kMostKeptBytes = size_t{64} << 20;
// Left to the driver, for kernels' code and stacks.
constexpr size_t kHeadroom = size_t{512} << 20;
constexpr size_t kLargestWorkspace = size_t{1} << 30;

// What counts against the limit.
size_t BlockBytes(size_t bytes, size_t largest_kept) {
  if (bytes <= largest_kept) return std::bit_ceil(std::max(bytes, kAlignment));
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

GpuBuffer::~GpuBuffer() {
  if (data() == nullptr) return;
  if (writing_ == nullptr) {
    memory_.Release(data(), size());
    return;
  }
  memory_.completions_.Then(kUploadLane, [memory = &memory_, data = data(), size = size()] {
    memory->Release(data, size);
  });
}

class GpuMemory::Workspace final : public Buffer {
 public:
  Workspace(GpuMemory& memory, Lane lane, std::byte* data, size_t size)
      : Buffer(data, size, memory.device_), memory_(memory), lane_(lane) {}
  ~Workspace() override {
    const absl::MutexLock lock(memory_.mutex_);
    memory_.parked_[lane_].data = data();
    memory_.parked_[lane_].bytes = size();
    memory_.used_.store(memory_.used() - size(), std::memory_order_relaxed);
  }

 private:
  GpuMemory& memory_;
  const Lane lane_;
};

GpuMemory::~GpuMemory() {
  if (pool_ == nullptr) return;
  FreeKept();
  for (std::byte* data : fixed_) ToPool(data);
  if (!gpu_.lost()) gpu_.runtime().DestroyPool(pool_);
}

absl::Status GpuMemory::Open(size_t max_bytes) {
  const size_t free = gpu_.info().free_bytes;
  limit_ = max_bytes != 0 ? std::min(max_bytes, free) : free - std::min(free / 16, kHeadroom);
  // A little more, since the pool grows in large steps and would else shrink at every allocation.
  TD_ASSIGN_OR_RETURN(pool_, gpu_.runtime().CreatePool(limit_ + kMostKeptBytes));
  return absl::OkStatus();
}

absl::Status GpuMemory::Full(size_t bytes, std::string_view why) const {
  return MakeError(absl::StatusCode::kResourceExhausted, "DEVICE_FULL", gpu_.name(),
                   absl::StrCat(gpu_.name(), " has no room for ", FormatBytes(bytes), ": ", why,
                                FormatBytes(used()), " of its ", FormatBytes(limit_),
                                " are in use (--max-gpu-memory)"));
}

absl::StatusOr<BufferPtr> GpuMemory::Allocate(size_t bytes) {
  TD_RETURN_IF_ERROR(gpu_.health());
  if (bytes == 0) return std::make_shared<GpuBuffer>(*this, nullptr, 0, device_);
  TD_ASSIGN_OR_RETURN(std::byte * data, Take(bytes));
  return std::make_shared<GpuBuffer>(*this, data, bytes, device_);
}

// A small job may hold the block that a large one left, so all together stay a small share.
size_t GpuMemory::LargestWorkspace() const {
  return std::min(kLargestWorkspace, std::bit_floor(limit_ / 32));
}

BufferPtr GpuMemory::ReuseWorkspace(Lane lane, size_t bytes) {
  const absl::MutexLock lock(mutex_);
  Parked& parked = parked_[lane];
  if (parked.data == nullptr || parked.bytes < std::max(bytes, parked.wanted_bytes) ||
      parked.bytes > limit_ - used()) {
    return nullptr;
  }
  used_.store(used() + parked.bytes, std::memory_order_relaxed);
  peak_.store(std::max(peak_.load(), used()), std::memory_order_relaxed);
  allocated_since_trim_ = true;
  return std::make_shared<Workspace>(*this, lane, std::exchange(parked.data, nullptr),
                                     parked.bytes);
}

// Sizes are powers of two, since each change of address costs the lane its recordings.
BufferPtr GpuMemory::AllocateWorkspace(Lane lane, size_t bytes) {
  if (bytes > LargestWorkspace() || gpu_.lost()) return nullptr;
  if (BufferPtr kept = ReuseWorkspace(lane, bytes)) return kept;
  Parked old;
  {
    const absl::MutexLock lock(mutex_);
    old = std::exchange(parked_[lane], {});
  }
  if (old.data != nullptr) ToPool(old.data);
  bytes = std::bit_ceil(std::max({bytes, old.wanted_bytes, kAlignment}));
  const absl::StatusOr<std::byte*> data = Take(bytes);
  return data.ok() ? std::make_shared<Workspace>(*this, lane, *data, bytes) : nullptr;
}

void GpuMemory::WantWorkspace(Lane lane, size_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (bytes <= LargestWorkspace()) parked_[lane].wanted_bytes = bytes;
}

size_t GpuMemory::SpareBytes() const {
  size_t bytes = kept_bytes_ + graph_bytes_.load(std::memory_order_relaxed);
  for (const Parked& parked : parked_) bytes += parked.data != nullptr ? parked.bytes : 0;
  return bytes;
}

bool GpuMemory::CanSpare(size_t bytes) {
  const absl::MutexLock lock(mutex_);
  return SpareBytes() + bytes <= limit_ - used();
}

absl::StatusOr<std::byte*> GpuMemory::Take(size_t bytes) {
  if (bytes > limit_) return Full(bytes, "");
  const size_t block = BlockBytes(bytes, kLargestKept);
  absl::StatusOr<std::byte*> data = static_cast<std::byte*>(nullptr);
  bool crowded = false;
  {
    const absl::MutexLock lock(mutex_);
    if (block > limit_ - used()) return Full(bytes, "");
    used_.store(used() + block, std::memory_order_relaxed);
    peak_.store(std::max(peak_.load(), used()), std::memory_order_relaxed);
    allocated_since_trim_ = true;
    if (block <= kLargestKept && !kept_[std::bit_width(block)].empty()) {
      data = kept_[std::bit_width(block)].back();
      kept_[std::bit_width(block)].pop_back();
      kept_bytes_ -= block;
    }
    crowded = SpareBytes() > limit_ - used();
  }
  if (crowded) FreeKept();
  if (crowded && !CanSpare(0)) on_crowded_();
  if (*data == nullptr) data = FromPool(block);
  if (absl::IsResourceExhausted(data.status())) {
    FreeKept();
    on_crowded_();
    data = FromPool(block);
  }
  if (data.ok()) return data;
  {
    const absl::MutexLock lock(mutex_);
    used_.store(used() - block, std::memory_order_relaxed);
  }
  if (!absl::IsResourceExhausted(data.status())) return gpu_.Check(data.status());
  return Full(bytes, "the driver has no more, perhaps for another process's sake, though only ");
}

absl::StatusOr<std::byte*> GpuMemory::AllocateFixed(size_t bytes) {
  TD_ASSIGN_OR_RETURN(std::byte * data, FromPool(bytes));
  fixed_.push_back(data);
  return data;
}

// The memory lane never holds work, so the wait is short, and it makes the block valid everywhere.
absl::StatusOr<std::byte*> GpuMemory::FromPool(size_t bytes) {
  Stream stream = gpu_.stream(kMemoryLane);
  TD_ASSIGN_OR_RETURN(std::byte * data, gpu_.runtime().Allocate(pool_, bytes, stream));
  TD_RETURN_IF_ERROR(gpu_.runtime().Synchronize(stream));
  return data;
}

// A buffer may be dropped under its owner's lock, so a sticky error is left for the next job.
void GpuMemory::ToPool(std::byte* data) {
  if (!gpu_.lost()) gpu_.runtime().Free(data, gpu_.stream(kMemoryLane)).IgnoreError();
}

void GpuMemory::Release(std::byte* data, size_t bytes) {
  const size_t block = BlockBytes(bytes, kLargestKept);
  if (block <= kLargestKept) {
    const absl::MutexLock lock(mutex_);
    if (kept_bytes_ + block <= kMostKeptBytes) {
      kept_[std::bit_width(block)].push_back(data);
      kept_bytes_ += block;
      used_.store(used() - block, std::memory_order_relaxed);
      return;
    }
  }
  ToPool(data);
  const absl::MutexLock lock(mutex_);
  used_.store(used() - block, std::memory_order_relaxed);
}

void GpuMemory::FreeKept() {
  decltype(kept_) kept;
  {
    const absl::MutexLock lock(mutex_);
    kept.swap(kept_);
    kept_bytes_ = 0;
    for (Parked& parked : parked_) {
      if (parked.data != nullptr) kept[0].push_back(std::exchange(parked, {}).data);
    }
  }
  for (const std::vector<std::byte*>& blocks : kept) {
    for (std::byte* data : blocks) ToPool(data);
  }
}

void GpuMemory::Trim(absl::Duration idle_time) {
  {
    const absl::MutexLock lock(mutex_);
    if (std::exchange(allocated_since_trim_, false)) idle_since_ = Clock::now();
    if (peak_.load() == used() || absl::FromChrono(Clock::now() - idle_since_) < idle_time) return;
    peak_.store(used());
  }
  FreeKept();
  if (gpu_.lost() || !gpu_.Check(gpu_.runtime().Synchronize(gpu_.stream(kMemoryLane))).ok()) return;
  gpu_.runtime().TrimPool(pool_);
}

}  // namespace tensord::cuda
