#include "server/allocator.h"

#include <malloc.h>

#ifdef TENSORD_MIMALLOC
#include <mimalloc.h>

#include <cstdlib>
#include <new>

namespace {

// For each such size and each thread, mimalloc fills pages of 512 KiB or 4 MiB, and gives nothing
// of one back while a block in it lives. Under a mixed load that grows for many minutes, to several
// times what is in use. So these come from malloc, whose free pages malloc_trim returns.
bool IsMiddling(size_t size) { return size > (8 << 10) && size <= (512 << 10); }

// malloc maps what is larger than any mapping that it has freed, and shrinks a heap that has twice
// that to spare. Without this, a run's buffers could be faulted in anew each time.
[[gnu::constructor]] void RaiseMallocThresholds() {
  void* volatile block = std::malloc(4 << 20);
  std::free(block);
}

void* TryAllocate(size_t size) noexcept {
  return IsMiddling(size) ? std::malloc(size) : mi_malloc(size);
}

void* TryAllocate(size_t size, std::align_val_t alignment) noexcept {
  const auto unit = static_cast<size_t>(alignment);
  return IsMiddling(size) ? memalign(unit, size) : mi_malloc_aligned(size, unit);
}

void* OrThrow(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void Free(void* block) noexcept {
  if (mi_is_in_heap_region(block)) {
    mi_free(block);
  } else {
    std::free(block);
  }
}

}  // namespace

// The standard library's other forms call these.
void* operator new(size_t size) { return OrThrow(TryAllocate(size)); }
void* operator new(size_t size, std::align_val_t unit) { return OrThrow(TryAllocate(size, unit)); }
void operator delete(void* block) noexcept { Free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { Free(block); }
void operator delete(void* block, std::align_val_t /*unit*/) noexcept { Free(block); }
void operator delete(void* block, size_t /*size*/, std::align_val_t /*unit*/) noexcept {
  Free(block);
}
#endif

namespace tensord {

void TrimAllocator() {
#ifdef TENSORD_MIMALLOC
  mi_collect(false);
  malloc_trim(0);
#endif
}

void PurgeAllocator() {
#ifdef TENSORD_MIMALLOC
  mi_collect(true);
  malloc_trim(0);
#endif
}

}  // namespace tensord
