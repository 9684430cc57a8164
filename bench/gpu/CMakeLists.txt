if(TENSORD_HAVE_CUDA)
  include(kernels.cmake)
endif()
