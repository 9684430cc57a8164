file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_shared ${sources})
target_link_libraries(tensord_shared PUBLIC tensord_runtime)
