add_library(tensord_device_checks device_checks.cc map_programs.cc workloads.cc)
target_link_libraries(tensord_device_checks PUBLIC tensord_kernel_cases tensord_cuda_device)
tensord_compile_quickly(tensord_device_checks)

# Stands in for tensord_cuda: the same device, over the fake runtime and the emulated kernels.
add_library(tensord_cuda_emulated ${PROJECT_SOURCE_DIR}/kernels/cuda/backend.cc
  emulated_runtime.cc fake_library.cc fake_runtime.cc fake_streams.cc hazards.cc)
target_link_libraries(tensord_cuda_emulated
  PUBLIC tensord_cuda_device tensord_cuda_kernels_emulated)

# The sources that NVRTC would get, built for the host.
add_executable(generate_map_kernels generate_map_kernels.cc)
target_link_libraries(generate_map_kernels PRIVATE tensord_device_checks tensord_cuda_emulated)
target_compile_options(generate_map_kernels PRIVATE -O0)
set(map_kernels ${CMAKE_CURRENT_BINARY_DIR}/map_kernels.inc)
add_custom_command(OUTPUT ${map_kernels} COMMAND generate_map_kernels ${map_kernels}
  DEPENDS generate_map_kernels)

tensord_test(cuda_device_test
  SOURCES binding_test.cc device_test.cc generated_test.cc libraries_test.cc map_kernels.cc
          recordings_test.cc ${map_kernels}
  LIBRARIES tensord_device_checks tensord_cuda_emulated tensord_cuda_libraries tensord_cpu
            absl::log_sink_registry)
target_include_directories(cuda_device_test SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(cuda_device_test PRIVATE -O0)

if(TARGET tensord_main)
  add_executable(tensord-emulated)
  target_link_libraries(tensord-emulated PRIVATE tensord_main tensord_cuda_emulated tensord_failing_files)
endif()
