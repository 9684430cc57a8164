#include "kernels/cuda/pinned_memory.h"

#include <algorithm>
#include <bit>

#include "kernels/tensor/error.h"

namespace tensord::cuda {

struct PinnedMemory::Shelf {
  struct Block {
    std::byte* data;
    size_t bytes;
    Clock::time_point freed;
  };

  absl::Mutex mutex;
  std::vector<Block> kept ABSL_GUARDED_BY(mutex);  // Oldest first.
  size_t bytes ABSL_GUARDED_BY(mutex) = 0;         // Kept or in use.
};

namespace {

// Eight sizes to each doubling, so that results of similar size share blocks.
size_t BlockBytes(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 8, PinnedMemory::kSmallest);
  return (bytes + step - 1) / step * step;
}

class PinnedBuffer final : public Buffer {
 public:
  PinnedBuffer(std::shared_ptr<PinnedMemory::Shelf> shelf, std::byte* data, size_t size)
      : Buffer(data, size, nullptr), shelf_(std::move(shelf)) {}
  ~PinnedBuffer() override {
    const absl::MutexLock lock(shelf_->mutex);
    shelf_->kept.push_back({data(), BlockBytes(size()), Clock::now()});
  }

 private:
  const std::shared_ptr<PinnedMemory::Shelf> shelf_;
};

}  // namespace

bool IsPinned(const Buffer& buffer) {
  return dynamic_cast<const PinnedBuffer*>(&buffer) != nullptr;
}

PinnedMemory::PinnedMemory(Gpu& gpu, size_t max_bytes)
    : gpu_(gpu), max_bytes_(max_bytes), shelf_(std::make_shared<Shelf>()) {}

PinnedMemory::~PinnedMemory() {
  if (gpu_.lost()) return;
  Trim(absl::ZeroDuration());
  for (std::byte* data : fixed_) gpu_.runtime().FreePinned(data);
}

// A hung stream may yet write to the blocks of a lost GPU, so they are not handed out again.
BufferPtr PinnedMemory::Reuse(size_t bytes) {
  if (bytes < kSmallest || gpu_.lost()) return nullptr;
  const size_t block = BlockBytes(bytes);
  const absl::MutexLock lock(shelf_->mutex);
  for (auto it = shelf_->kept.end(); it != shelf_->kept.begin();) {
    if ((--it)->bytes != block) continue;
    std::byte* data = it->data;
    shelf_->kept.erase(it);
    return std::make_shared<PinnedBuffer>(shelf_, data, bytes);
  }
  return nullptr;
}

BufferPtr PinnedMemory::Allocate(size_t bytes) {
  if (bytes < kSmallest || gpu_.lost()) return nullptr;
  if (BufferPtr buffer = Reuse(bytes)) return buffer;
  const size_t block = BlockBytes(bytes);
  {
    const absl::MutexLock lock(shelf_->mutex);
    if (block > max_bytes_ - shelf_->bytes) return nullptr;
    shelf_->bytes += block;
  }
  const absl::StatusOr<std::byte*> data = gpu_.runtime().AllocatePinned(block);
  if (data.ok()) return std::make_shared<PinnedBuffer>(shelf_, *data, bytes);
  const absl::MutexLock lock(shelf_->mutex);
  shelf_->bytes -= block;
  return nullptr;
}

absl::StatusOr<std::byte*> PinnedMemory::AllocateFixed(size_t bytes) {
  TD_ASSIGN_OR_RETURN(std::byte * data, gpu_.runtime().AllocatePinned(bytes));
  fixed_.push_back(data);
  return data;
}

void PinnedMemory::Trim(absl::Duration idle_time) {
  while (!gpu_.lost()) {
    std::byte* data = nullptr;
    {
      const absl::MutexLock lock(shelf_->mutex);
      std::vector<Shelf::Block>& kept = shelf_->kept;
      if (kept.empty() || absl::FromChrono(Clock::now() - kept[0].freed) < idle_time) return;
      data = kept[0].data;
      shelf_->bytes -= kept[0].bytes;
      kept.erase(kept.begin());
    }
    gpu_.runtime().FreePinned(data);
  }
}

}  // namespace tensord::cuda
