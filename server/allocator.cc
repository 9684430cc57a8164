#include "server/allocator.h"

#include <malloc.h>

#ifdef TENSORD_MIMALLOC
// The packaged library replaces nothing by itself.
#include <mimalloc-new-delete.h>
#endif

namespace tensord {

void TrimAllocator() {
#ifdef TENSORD_MIMALLOC
  mi_collect(false);
  malloc_trim(0);  // gRPC's buffers come from malloc.
#endif
}

void PurgeAllocator() {
#ifdef TENSORD_MIMALLOC
  mi_collect(true);
  malloc_trim(0);
#endif
}

}  // namespace tensord
