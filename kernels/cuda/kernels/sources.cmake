# Listed apart, because the tests build the same files for the host, with or without nvcc.
file(GLOB_RECURSE TENSORD_CUDA_KERNEL_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
file(GLOB_RECURSE TENSORD_CUDA_LAUNCH_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cc)
