add_library(tensord_ops elementwise.cc embedding.cc ragged.cc shape.cc)
target_link_libraries(tensord_ops PUBLIC tensord_graph)
