add_library(tensord_graph
  args.cc binding.cc builder.cc literal.cc memory_plan.cc registry.cc schema.cc)
target_link_libraries(tensord_graph PUBLIC tensord_tensor)
