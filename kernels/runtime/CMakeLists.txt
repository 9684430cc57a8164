file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_runtime ${sources})
target_link_libraries(tensord_runtime PUBLIC tensord_graph)
