add_library(tensord_store resident.cc store.cc turns.cc)
target_link_libraries(tensord_store PUBLIC tensord_runtime)
