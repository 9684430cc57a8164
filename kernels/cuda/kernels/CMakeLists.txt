include(sources.cmake)
add_library(tensord_cuda_kernels ${TENSORD_CUDA_KERNEL_SOURCES} ${TENSORD_CUDA_LAUNCH_SOURCES})
target_link_libraries(tensord_cuda_kernels PUBLIC tensord_runtime CUDA::cudart_static)
# It keeps a program's values in local memory, which ptxas otherwise reports as an error.
set_source_files_properties(map_interpreter.cu PROPERTIES COMPILE_OPTIONS -Xptxas=--disable-warnings)
