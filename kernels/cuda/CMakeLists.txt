if(TENSORD_HAVE_CUDA)
  add_subdirectory(kernels)
endif()

add_library(tensord_cuda absent.cc)
target_link_libraries(tensord_cuda PUBLIC tensord_runtime)
