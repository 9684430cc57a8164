add_library(tensord_schedule admission.cc placement.cc run_inputs.cc scheduler.cc)
target_link_libraries(tensord_schedule PUBLIC tensord_store)
