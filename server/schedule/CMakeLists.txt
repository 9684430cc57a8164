file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_schedule ${sources})
target_link_libraries(tensord_schedule PUBLIC tensord_shared tensord_store)
