file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_ops ${sources})
target_link_libraries(tensord_ops PUBLIC tensord_graph)
tensord_compile_quickly(tensord_ops)
