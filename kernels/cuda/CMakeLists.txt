add_library(tensord_cuda absent.cc)
target_link_libraries(tensord_cuda PUBLIC tensord_runtime)
