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
    crowded = kept_bytes_ > limit_ - used();
  }
  if (crowded) FreeKept();
  if (*data == nullptr) data = FromPool(block);
  if (absl::IsResourceExhausted(data.status())) {
    FreeKept();
    data = FromPool(block);
  }
  if (data.ok()) return std::make_shared<GpuBuffer>(*this, *data, bytes, device_);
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
