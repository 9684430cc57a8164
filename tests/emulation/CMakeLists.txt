include(${PROJECT_SOURCE_DIR}/kernels/cuda/kernels/sources.cmake)

add_library(tensord_emulation fiber.cc grid.cc)
target_link_libraries(tensord_emulation PUBLIC absl::status absl::strings)

add_library(tensord_cuda_kernels_emulated
  ${TENSORD_CUDA_KERNEL_SOURCES} ${TENSORD_CUDA_LAUNCH_SOURCES})
target_link_libraries(tensord_cuda_kernels_emulated PUBLIC tensord_emulation tensord_runtime)
# Some 250 kernels: light optimisation builds them much sooner, and runs them fast enough.
set_source_files_properties(${TENSORD_CUDA_KERNEL_SOURCES} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-O1;-fno-strict-aliasing")

if(TENSORD_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Looking for uses after return would map and unmap a second stack for every emulated thread.
  set(fiber_options --param=asan-use-after-return=0)
endif()
target_compile_options(tensord_emulation PRIVATE ${fiber_options})
target_compile_options(tensord_cuda_kernels_emulated PRIVATE ${fiber_options})
