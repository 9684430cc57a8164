// Included first in every source of a sanitizer build. Abseil and protobuf change their layouts and
// poison memory when they see a sanitizer, which their prebuilt halves know nothing of.
#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
