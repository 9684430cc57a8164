# Enables CUDA and sets TENSORD_HAVE_CUDA if a recent nvcc is found; otherwise says why not.

set(TENSORD_HAVE_CUDA OFF)
if(NOT TENSORD_CUDA)
  message(STATUS "Building for the CPU only: TENSORD_CUDA is off")
  return()
endif()

find_program(TENSORD_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin
             PATHS /usr/local/cuda)
if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(nvcc $ENV{CUDACXX})
elseif(TENSORD_NVCC)
  set(nvcc ${TENSORD_NVCC})
else()
  message(STATUS "Building for the CPU only: nvcc was not found")
  return()
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_banner ERROR_QUIET)
if(NOT nvcc_banner MATCHES "release ([0-9]+\\.[0-9]+)")
  message(STATUS "Building for the CPU only: ${nvcc} does not run")
  return()
elseif(CMAKE_MATCH_1 VERSION_LESS 13)
  message(STATUS "Building for the CPU only: ${nvcc} is CUDA ${CMAKE_MATCH_1}, and 13 is needed")
  return()
endif()

if(TENSORD_CUDA_ARCHITECTURES STREQUAL "all")
  # Machine code runs on later chips of its own major version. The PTX is 100's, so that it serves
  # sm_110 as well as the chips after sm_121.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90-real 100 120-real)
else()
  set(CMAKE_CUDA_ARCHITECTURES ${TENSORD_CUDA_ARCHITECTURES})
endif()
set(CMAKE_CUDA_COMPILER ${nvcc})
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
find_package(CUDAToolkit REQUIRED)

# Without contraction into FMA the GPU rounds as the CPU does; a kernel that wants one calls fma.
set(cuda_flags
  --fmad=false
  --Werror=all-warnings
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error
  -Xcompiler=-Wall,-Wextra,-ffp-contract=off
  -Xfatbin=-compress-all
  --compress-mode=size)
if(NOT TENSORD_CUDA_ARCHITECTURES STREQUAL "90")
  # The kernels are sized for sm_90's registers. Elsewhere a spill costs speed, not the build.
  list(FILTER cuda_flags EXCLUDE REGEX "warn-on-spills")
  # Some also ask for more blocks at once than an sm_75 holds. ptxas drops that hint, and warns.
  string(APPEND CMAKE_CUDA_FLAGS " -Xptxas=--disable-warnings")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
set(TENSORD_HAVE_CUDA ON)
