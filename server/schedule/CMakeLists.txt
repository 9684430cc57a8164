add_library(tensord_schedule 
  admission.cc in_place.cc placement.cc run_inputs.cc scheduler.cc split_writes.cc watcher.cc)
target_link_libraries(tensord_schedule PUBLIC tensord_store)
