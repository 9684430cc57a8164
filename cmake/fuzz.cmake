# What the `fuzz` preset adds to a sanitizer build: libFuzzer's counters, and checked indexing.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "TENSORD_FUZZ needs clang; tests/fuzz/run.sh installs it")
endif()

add_compile_options(
  -fsanitize=fuzzer-no-link
  -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/uncounted.txt
  # The stack's depth differs from thread to thread, and would fill a corpus with equal inputs.
  -fno-sanitize-coverage=stack-depth
  "SHELL:-include ${PROJECT_SOURCE_DIR}/tests/fuzz/checked_libraries.h"
  # Abseil was built by GCC, which leaves constraints out of the names of templates.
  -fclang-abi-compat=17
  "SHELL:-Xclang -fno-pch-timestamp"
  -Wno-unknown-warning-option)
