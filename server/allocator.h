// The process's allocator. Except under a sanitizer, `new` is mimalloc's for most sizes.
#ifndef TENSORD_SERVER_ALLOCATOR_H_
#define TENSORD_SERVER_ALLOCATOR_H_

namespace tensord {

// Returns freed memory to the system, which allocators do only when they are called, and an idle
// server does not call them.
void TrimAllocator();

// The same, but at once and with all that this thread has freed: for after a load.
void PurgeAllocator();

}  // namespace tensord

#endif  // TENSORD_SERVER_ALLOCATOR_H_
