# Needs no toolkit. Whoever links it adds a Runtime and the kernels, real or emulated.
add_library(tensord_cuda_device EXCLUDE_FROM_ALL
  completions.cc couriers.cc device.cc gpu.cc gpu_memory.cc graph_cache.cc job_memory.cc job_plan.cc
  job_queue.cc job_run.cc job_steps.cc pinned_memory.cc recordings.cc staging.cc step_timer.cc
  transfers.cc
  codegen/generated_kernels.cc codegen/map_source.cc
  libraries/libraries.cc libraries/library_step.cc libraries/trials.cc)
target_link_libraries(tensord_cuda_device PUBLIC tensord_runtime PRIVATE absl::absl_log)

# What a generated kernel includes, which the program carries as text for NVRTC.
set(embedded_headers
  kernels/cuda/codegen/standard_library.cuh kernels/cuda/kernels/dialect.cuh
  kernels/cuda/kernels/map_operands.h kernels/cuda/kernels/map_skeleton.cuh
  kernels/graph/primitives/map_math.h kernels/graph/primitives/map_op.h
  kernels/tensor/dtype.h kernels/tensor/element.h)
list(TRANSFORM embedded_headers PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_files)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.inc)
add_custom_command(OUTPUT ${embedded} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DHEADERS=${embedded_headers}"
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/codegen/embed_headers.cmake
  DEPENDS codegen/embed_headers.cmake ${embedded_files})

# NVRTC, cuBLASLt and cuDNN, opened at run time. Each reports itself absent if its header was.
add_library(tensord_cuda_libraries EXCLUDE_FROM_ALL
  shared_library.cc codegen/nvrtc.cc libraries/cublas_lt.cc libraries/cudnn.cc ${embedded})
target_link_libraries(tensord_cuda_libraries PUBLIC tensord_runtime PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(tensord_cuda_libraries SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
tensord_compile_quickly(tensord_cuda_libraries)

if(TENSORD_HAVE_CUDA)
  add_subdirectory(kernels)
  target_compile_definitions(tensord_cuda_libraries PRIVATE TENSORD_HAVE_TOOLKIT)
  target_include_directories(tensord_cuda_libraries SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # For a cuDNN that is installed apart from the toolkit.
  find_path(TENSORD_CUDNN_INCLUDE_DIR cudnn.h NO_DEFAULT_PATH PATH_SUFFIXES include
            HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT)
  if(TENSORD_CUDNN_INCLUDE_DIR)
    target_include_directories(tensord_cuda_libraries SYSTEM PRIVATE ${TENSORD_CUDNN_INCLUDE_DIR})
  endif()
  add_library(tensord_cuda backend.cc system_runtime.cc)
  target_link_libraries(tensord_cuda
    PUBLIC tensord_cuda_device tensord_cuda_kernels PRIVATE tensord_cuda_libraries CUDA::cudart_static)
else()
  add_library(tensord_cuda absent.cc)
  target_link_libraries(tensord_cuda PUBLIC tensord_runtime)
endif()
