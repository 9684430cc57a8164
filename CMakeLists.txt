cmake_minimum_required(VERSION 3.25)
project(tensord VERSION 0.1.0 LANGUAGES C CXX)

option(TENSORD_CUDA "Build the CUDA back end if nvcc is found" ON)
set(TENSORD_CUDA_ARCHITECTURES "90" CACHE STRING
    "Compute capabilities to build for, such as 80;90, or all")
set(TENSORD_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")
option(TENSORD_FUZZ "Build for libFuzzer, with clang" OFF)
option(TENSORD_TESTS "Build the tests and benchmarks" ON)
option(TENSORD_PRECOMPILE "Use precompiled headers" ON)

# Before anything looks for threads, as CUDA does. A later package sets this too; set only there, it
# would change every flag at the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)

include(cmake/toolchain.cmake)
include(cmake/cuda.cmake)
if(TENSORD_FUZZ)
  include(cmake/fuzz.cmake)
endif()

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(dnnl CONFIG)
find_package(spdlog CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS exporters_otlp_grpc)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_package(mimalloc CONFIG REQUIRED)

add_subdirectory(protos)
add_subdirectory(kernels)
add_subdirectory(formats)
add_subdirectory(server)
add_subdirectory(client/cpp)
add_subdirectory(client/cli)
include(cmake/install.cmake)

if(TENSORD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

if(TENSORD_PRECOMPILE)
  include(cmake/precompile.cmake)
  tensord_precompile(${PROJECT_SOURCE_DIR})
endif()
