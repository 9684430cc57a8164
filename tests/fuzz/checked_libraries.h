// Included first in every source of a fuzzer. ASan does not see an index that is past a container's
// size but within its storage, as one into a Shape nearly always is; these checks do.
#ifndef TENSORD_TESTS_FUZZ_CHECKED_LIBRARIES_H_
#define TENSORD_TESTS_FUZZ_CHECKED_LIBRARIES_H_

#define _GLIBCXX_ASSERTIONS 1  // NOLINT(bugprone-reserved-identifier)

#include "absl/base/options.h"

#undef ABSL_OPTION_HARDENED
#define ABSL_OPTION_HARDENED 1

#endif  // TENSORD_TESTS_FUZZ_CHECKED_LIBRARIES_H_
