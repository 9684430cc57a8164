file(GLOB sources CONFIGURE_DEPENDS *.cc)
set(lists ${sources})
list(FILTER lists INCLUDE REGEX "_cases\\.cc$")
list(REMOVE_ITEM sources ${lists})

# These only list small cases, so optimising them would cost more time than it saves.
add_library(tensord_case_lists OBJECT ${lists})
target_link_libraries(tensord_case_lists PRIVATE tensord_graph)
target_compile_options(tensord_case_lists PRIVATE -O0)

add_library(tensord_kernel_cases ${sources} $<TARGET_OBJECTS:tensord_case_lists>)
target_link_libraries(tensord_kernel_cases PUBLIC tensord_graph)
