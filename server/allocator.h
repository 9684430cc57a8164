// The process's malloc: mimalloc, except under a sanitizer.
#ifndef TENSORD_SERVER_ALLOCATOR_H_
#define TENSORD_SERVER_ALLOCATOR_H_

#ifdef TENSORD_MIMALLOC
#include <mimalloc.h>
#endif

namespace tensord {

inline void TuneAllocator() {}

// Returns freed memory to the system. mimalloc does so only when it is called, and an idle server
// does not call it.
inline void TrimAllocator() {
#ifdef TENSORD_MIMALLOC
  mi_collect(false);
#endif
}

}  // namespace tensord

#endif  // TENSORD_SERVER_ALLOCATOR_H_
