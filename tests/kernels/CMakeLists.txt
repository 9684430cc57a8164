file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_kernel_cases ${sources})
target_link_libraries(tensord_kernel_cases PUBLIC tensord_graph)
# These only list small cases, so optimising them would cost more time than it saves.
list(FILTER sources INCLUDE REGEX "_cases\\.cc$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
