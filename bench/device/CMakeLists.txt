add_library(tensord_device_check_main OBJECT library_checks.cc main.cc measurements.cc)
target_link_libraries(tensord_device_check_main
  PUBLIC tensord_device_checks tensord_cpu absl::log_sink_registry)

if(TENSORD_HAVE_CUDA)
  add_executable(tensord-gpu-device-check)
  target_link_libraries(tensord-gpu-device-check PRIVATE tensord_device_check_main tensord_cuda)
endif()

add_executable(tensord-gpu-device-check-emulated)
target_link_libraries(tensord-gpu-device-check-emulated
  PRIVATE tensord_device_check_main tensord_cuda_emulated)
add_test(NAME gpu_device_check_emulated COMMAND tensord-gpu-device-check-emulated --quick)
