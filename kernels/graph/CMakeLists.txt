add_library(tensord_graph binding.cc)
target_link_libraries(tensord_graph PUBLIC tensord_tensor)
