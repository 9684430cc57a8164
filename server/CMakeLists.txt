add_subdirectory(store)
add_subdirectory(shared)
add_subdirectory(schedule)
add_subdirectory(telemetry)
add_subdirectory(models)
add_subdirectory(access)
add_subdirectory(durable)
add_subdirectory(rpc)

add_library(tensord_options config_file.cc flag_readers.cc options.cc quantities.cc)
target_link_libraries(tensord_options PRIVATE tensord_tensor CLI11::CLI11 tomlplusplus::tomlplusplus)
target_compile_definitions(tensord_options PUBLIC TENSORD_VERSION="${PROJECT_VERSION}")

add_library(tensord_allocator OBJECT allocator.cc)
# A sanitizer build includes one of Abseil's headers in every source.
target_link_libraries(tensord_allocator PRIVATE absl::config)
if(NOT TENSORD_SANITIZE)
  target_link_libraries(tensord_allocator PUBLIC mimalloc)
  target_compile_definitions(tensord_allocator PRIVATE TENSORD_MIMALLOC)
endif()
target_sources(tensord_allocator INTERFACE $<TARGET_OBJECTS:tensord_allocator>)

# All of the server but its CUDA back end and its file system, which tests replace.
add_library(tensord_main OBJECT grpc_queue_order.cc main.cc)
target_link_libraries(tensord_main PUBLIC
  tensord_allocator tensord_cpu tensord_ops tensord_options tensord_otlp tensord_rpc
  absl::random_random)

add_executable(tensord)
target_link_libraries(tensord PRIVATE tensord_main tensord_cuda tensord_system_files)
