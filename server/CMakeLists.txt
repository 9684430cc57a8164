add_subdirectory(store)
add_subdirectory(schedule)
add_subdirectory(telemetry)
add_subdirectory(rpc)

add_library(tensord_options config_file.cc options.cc quantities.cc)
target_link_libraries(tensord_options PRIVATE tensord_tensor CLI11::CLI11 tomlplusplus::tomlplusplus)
target_compile_definitions(tensord_options PUBLIC TENSORD_VERSION="${PROJECT_VERSION}")

# All of the server but its CUDA back end, which tests replace with an emulated one.
add_library(tensord_main OBJECT main.cc)
target_link_libraries(tensord_main PUBLIC
  tensord_cpu tensord_ops tensord_options tensord_rpc absl::random_random)
if(NOT TENSORD_SANITIZE)
  target_link_libraries(tensord_main PUBLIC mimalloc)
  target_compile_definitions(tensord_main PRIVATE TENSORD_MIMALLOC)
endif()

add_executable(tensord)
target_link_libraries(tensord PRIVATE tensord_main tensord_cuda)
