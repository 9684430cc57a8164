file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_store ${sources})
target_link_libraries(tensord_store PUBLIC tensord_runtime)
