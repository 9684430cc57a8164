tensord_test(cpu_test
  SOURCES channels_last_test.cc device_test.cc element_test.cc kernels_test.cc pool_test.cc
  LIBRARIES tensord_cpu tensord_kernel_cases)
# The time goes into the libraries under test, so optimising these would cost more than it saves.
target_compile_options(cpu_test PRIVATE -O0)
