add_library(tensord_cpu_bench MODULE graphs.cc library.cc)
target_link_libraries(tensord_cpu_bench PRIVATE tensord_cpu tensord_ops)
