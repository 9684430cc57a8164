add_library(tensord_device_checks device_checks.cc workloads.cc)
target_link_libraries(tensord_device_checks PUBLIC tensord_kernel_cases tensord_runtime)

# Stands in for tensord_cuda: the same device, over the fake runtime and the emulated kernels.
add_library(tensord_cuda_emulated ${PROJECT_SOURCE_DIR}/kernels/cuda/backend.cc
  emulated_runtime.cc fake_runtime.cc fake_streams.cc hazards.cc)
target_link_libraries(tensord_cuda_emulated
  PUBLIC tensord_cuda_device tensord_cuda_kernels_emulated)

tensord_test(cuda_device_test SOURCES device_test.cc
  LIBRARIES tensord_cuda_emulated tensord_device_checks tensord_cpu)

if(TARGET tensord_main)
  add_executable(tensord-emulated)
  target_link_libraries(tensord-emulated PRIVATE tensord_main tensord_cuda_emulated)
endif()
