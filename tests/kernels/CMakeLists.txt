add_library(tensord_kernel_cases
  case_builder.cc check.cc dense_cases.cc indexed_cases.cc reference.cc)
target_link_libraries(tensord_kernel_cases PUBLIC tensord_graph)
# These only list cases, so optimising them would cost more time than it saves.
set_source_files_properties(dense_cases.cc indexed_cases.cc PROPERTIES COMPILE_OPTIONS -O0)
