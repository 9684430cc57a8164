include(${PROJECT_SOURCE_DIR}/kernels/cuda/kernels/sources.cmake)

add_library(tensord_emulation fiber.cc grid.cc)
target_link_libraries(tensord_emulation PUBLIC absl::status absl::strings)
# The scheduler is most of an emulated kernel's time, and is not what the sanitizers are here for.
set_source_files_properties(grid.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

add_library(tensord_cuda_kernels_emulated
  ${TENSORD_CUDA_KERNEL_SOURCES} ${TENSORD_CUDA_LAUNCH_SOURCES})
target_link_libraries(tensord_cuda_kernels_emulated PUBLIC tensord_emulation tensord_runtime)
# Some 250 kernels: light optimisation builds them much sooner, and runs them fast enough. The
# dialect comes first, since it changes the functions that kernels share with the CPU.
set_source_files_properties(${TENSORD_CUDA_KERNEL_SOURCES} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-include;kernels/cuda/kernels/dialect.cuh")

# Every use of threadIdx reads thread-local storage, which would otherwise be a call.
set(fiber_options -ftls-model=initial-exec)
if(TENSORD_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Looking for uses after return would map and unmap a second stack for every emulated thread.
  list(APPEND fiber_options --param=asan-use-after-return=0)
elseif(TENSORD_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # A kernel's fibers take turns on one thread, so TSan may see their accesses as that thread's. Only
  # its record of the call stack cannot follow a switch, and this keeps them out of that record.
  list(APPEND fiber_options --param=tsan-instrument-func-entry-exit=0)
endif()
target_compile_options(tensord_emulation PRIVATE ${fiber_options})
target_compile_options(tensord_cuda_kernels_emulated PRIVATE ${fiber_options})

# Each program that links these adds the kernels and the GPU, real or emulated.
add_library(tensord_test_gpu OBJECT huge_cases.cc test_gpu.cc)
add_library(tensord_gpu_cases_main OBJECT gpu_cases_main.cc)
add_library(tensord_test_gpu_emulated OBJECT test_gpu_emulated.cc)
foreach(target tensord_test_gpu tensord_gpu_cases_main tensord_test_gpu_emulated)
  target_link_libraries(${target} PUBLIC tensord_kernel_cases)
endforeach()
set(emulated tensord_test_gpu tensord_test_gpu_emulated tensord_cuda_kernels_emulated)

tensord_test(emulation_test SOURCES grid_test.cc kernels_test.cc LIBRARIES ${emulated})
tensord_compile_quickly(emulation_test)

add_executable(tensord-gpu-cases-emulated)
target_link_libraries(tensord-gpu-cases-emulated PRIVATE tensord_gpu_cases_main ${emulated})

if(TENSORD_HAVE_CUDA)
  add_executable(tensord-gpu-cases test_gpu_real.cc)
  target_link_libraries(tensord-gpu-cases PRIVATE
    tensord_gpu_cases_main tensord_test_gpu tensord_cuda_kernels)
endif()
