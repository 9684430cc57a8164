file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tensord_models ${sources})
target_link_libraries(tensord_models
  PUBLIC tensord_schedule
  PRIVATE tensord_formats tensord_rewrite tensord_telemetry tensord_triton_protos)
tensord_compile_quickly(tensord_models)
