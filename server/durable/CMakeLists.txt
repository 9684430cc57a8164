find_library(XXHASH_LIBRARY NAMES libxxhash.a xxhash REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "system_files\\.cc$")
add_library(tensord_durable ${sources})
target_link_libraries(tensord_durable
  PUBLIC tensord_models
  PRIVATE tensord_files tensord_telemetry ${XXHASH_LIBRARY})
tensord_compile_quickly(tensord_durable)

# OpenFileSystem, which tests replace with one that fails on demand.
add_library(tensord_system_files OBJECT system_files.cc)
target_link_libraries(tensord_system_files PRIVATE tensord_durable)
