add_library(tensord_formats decimal.cc wire_read.cc wire_weight.cc wire_write.cc)
target_link_libraries(tensord_formats PUBLIC tensord_graph tensord_protos)
