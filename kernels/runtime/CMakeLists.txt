add_library(tensord_runtime bind.cc compile.cc execute.cc kernel_table.cc plan_cache.cc segments.cc)
target_link_libraries(tensord_runtime PUBLIC tensord_graph)
