# Listed apart, because the tests build the same files for the host, with or without nvcc.
set(TENSORD_CUDA_KERNEL_SOURCES affine.cu convert.cu copy.cu gather.cu join.cu reduce.cu)
set(TENSORD_CUDA_LAUNCH_SOURCES launch.cc launch_copy.cc launch_gather.cc)
list(TRANSFORM TENSORD_CUDA_KERNEL_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
list(TRANSFORM TENSORD_CUDA_LAUNCH_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
