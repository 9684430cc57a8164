# What builds and serves tensord. `./dev` installs it under .deps/build.
name: tensord
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libgrpc=1.82.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - spdlog=1.17.0
  - prometheus-cpp=1.3.0
  - libopentelemetry-cpp=1.27.0
  - openssl=3.6.5
  - xxhash=0.8.3
  - libhwy=1.4.0
  # The default build brings OpenMP, and with it a second thread pool.
  - onednn=3.13.4=threadpool_*
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - tomlplusplus=3.3.0
  - mimalloc=3.2.7
  - zlib=1.3.2
  - gtest=1.17.0
  - gmock=1.17.0
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - mold=2.40.4
  - patchelf=0.19.2
  - grpcurl=1.9.3
  # Only the interpreter: Python packages want other builds of protobuf and Abseil, so they go
  # into virtual environments of their own.
  - python=3.12
