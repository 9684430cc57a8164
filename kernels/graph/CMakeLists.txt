file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_graph ${sources})
target_link_libraries(tensord_graph PUBLIC tensord_tensor)
tensord_compile_quickly(tensord_graph)
