#include "kernels/tensor/host_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "kernels/tensor/error.h"

namespace tensord {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kPage = 4096;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSmallestMapped = size_t{1} << 20;
constexpr size_t kMostKeptBlocks = 64;

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

struct Block {
  std::byte* data = nullptr;
  size_t size = 0;
  absl::Time freed;
};

Block Map(size_t size) {
  void* raw =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (raw == MAP_FAILED) return {};
  const auto address = reinterpret_cast<uintptr_t>(raw);
  const size_t head = RoundUp(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(raw) + head;
  if (head != 0) munmap(raw, head);
  munmap(data + size, kHugePage - head);
  madvise(data, size, MADV_HUGEPAGE);
  return {.data = data, .size = size};
}

void Unmap(const std::vector<Block>& blocks) {
  for (const Block& block : blocks) {
    ASAN_UNPOISON_MEMORY_REGION(block.data, block.size);
    munmap(block.data, block.size);
  }
}

// A miss first unmaps as many kept bytes as it maps, so keeping blocks never takes the process
// above the most that was in use at one time, and admission's count of that bounds both.
class BlockCache {
 public:
  Block Take(size_t size) {
    std::vector<Block> evicted;
    {
      const absl::MutexLock lock(mutex_);
      for (size_t i = blocks_.size(); i-- > 0;) {
        if (blocks_[i].size >= size && blocks_[i].size - size <= size / 16) return Remove(i);
      }
      for (size_t freed = 0; freed < size && !blocks_.empty(); freed += evicted.back().size) {
        evicted.push_back(Remove(0));
      }
    }
    Unmap(evicted);
    return Map(size);
  }

  void Keep(Block block) {
    block.freed = absl::Now();
    std::vector<Block> evicted;
    {
      const absl::MutexLock lock(mutex_);
      blocks_.push_back(block);
      bytes_ += block.size;
      if (blocks_.size() > kMostKeptBlocks) evicted.push_back(Remove(0));
    }
    Unmap(evicted);
  }

  void Trim(absl::Time cutoff) {
    std::vector<Block> evicted;
    {
      const absl::MutexLock lock(mutex_);
      while (!blocks_.empty() && blocks_[0].freed <= cutoff) evicted.push_back(Remove(0));
    }
    Unmap(evicted);
  }

  size_t bytes() {
    const absl::MutexLock lock(mutex_);
    return bytes_;
  }

 private:
  Block Remove(size_t index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Block block = blocks_[index];
    blocks_.erase(blocks_.begin() + static_cast<ptrdiff_t>(index));
    bytes_ -= block.size;
    return block;
  }

  absl::Mutex mutex_;
  std::vector<Block> blocks_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

BlockCache& Cache() {
  static absl::NoDestructor<BlockCache> cache;
  return *cache;
}

// Lives in one allocation with its reference count.
class TinyBuffer final : public Buffer {
 public:
  explicit TinyBuffer(size_t size) : Buffer(storage_, size, nullptr) {}

 private:
  alignas(16) std::byte storage_[kLine];
};

// Aligns within a plain allocation, which is quicker to get than an aligned one.
class HeapBuffer final : public Buffer {
 public:
  HeapBuffer(std::byte* block, size_t size)
      : Buffer(block + -reinterpret_cast<uintptr_t>(block) % kLine, size, nullptr), block_(block) {
    ASAN_POISON_MEMORY_REGION(data() + size, block + kLine - data());
  }

 private:
  std::unique_ptr<std::byte[]> block_;
};

class MappedBuffer final : public Buffer {
 public:
  MappedBuffer(Block block, size_t size) : Buffer(block.data, size, nullptr), block_(block) {
    ASAN_POISON_MEMORY_REGION(block.data + size, block.size - size);
    ASAN_UNPOISON_MEMORY_REGION(block.data, size);
  }
  ~MappedBuffer() override {
    ASAN_POISON_MEMORY_REGION(block_.data, block_.size);
    Cache().Keep(block_);
  }

 private:
  Block block_;
};

}  // namespace

absl::StatusOr<BufferPtr> AllocateHost(size_t bytes) {
  if (bytes <= kLine) return std::make_shared<TinyBuffer>(bytes);
  if (bytes < kSmallestMapped) {
    auto* data = new (std::nothrow) std::byte[bytes + kLine];
    if (data != nullptr) return std::make_shared<HeapBuffer>(data, bytes);
  } else if (const Block block = Cache().Take(RoundUp(bytes, kPage)); block.data != nullptr) {
    return std::make_shared<MappedBuffer>(block, bytes);
  }
  return LimitExceeded("max-memory", absl::StrCat("the system refused ", FormatBytes(bytes),
                                                  " of memory that the server's limit allows"));
}

void TrimHostMemory(absl::Duration age) { Cache().Trim(absl::Now() - age); }

size_t CachedHostMemory() { return Cache().bytes(); }

}  // namespace tensord
