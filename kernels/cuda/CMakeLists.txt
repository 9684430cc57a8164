# Needs no toolkit. Whoever links it adds a Runtime and the kernels, real or emulated.
add_library(tensord_cuda_device EXCLUDE_FROM_ALL
  completions.cc device.cc gpu.cc gpu_memory.cc graph_cache.cc job_plan.cc job_queue.cc job_run.cc
  pinned_memory.cc staging.cc transfers.cc)
target_link_libraries(tensord_cuda_device PUBLIC tensord_runtime)

if(TENSORD_HAVE_CUDA)
  add_subdirectory(kernels)
  add_library(tensord_cuda backend.cc system_runtime.cc)
  target_link_libraries(tensord_cuda
    PUBLIC tensord_cuda_device tensord_cuda_kernels PRIVATE CUDA::cudart_static)
else()
  add_library(tensord_cuda absent.cc)
  target_link_libraries(tensord_cuda PUBLIC tensord_runtime)
endif()
