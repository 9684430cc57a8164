include(sources.cmake)
add_library(tensord_cuda_kernels ${TENSORD_CUDA_KERNEL_SOURCES} ${TENSORD_CUDA_LAUNCH_SOURCES})
target_link_libraries(tensord_cuda_kernels PUBLIC tensord_runtime CUDA::cudart_static)
