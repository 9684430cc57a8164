# This library is loaded beside PyTorch, which brings C++ and CUDA runtimes of its own, so it needs
# nothing but the C library. The kernels' archive is linked without the libraries behind it, of
# which they use little but headers; the linker drops the parts of shape.cc that need Abseil.
add_library(tensord_gpu_kernel_bench SHARED
  ${CMAKE_CURRENT_LIST_DIR}/kernels_bench.cc ${PROJECT_SOURCE_DIR}/kernels/tensor/shape.cc)
target_compile_options(tensord_gpu_kernel_bench PRIVATE -ffunction-sections -fdata-sections)
add_dependencies(tensord_gpu_kernel_bench tensord_cuda_kernels)
target_include_directories(tensord_gpu_kernel_bench SYSTEM PRIVATE
  $<TARGET_PROPERTY:absl::status,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(tensord_gpu_kernel_bench PRIVATE
  $<TARGET_FILE:tensord_cuda_kernels> CUDA::cudart_static)
target_link_options(tensord_gpu_kernel_bench PRIVATE
  -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL,--gc-sections,--strip-debug,-z,defs)
