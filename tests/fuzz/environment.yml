# The compiler of the fuzzers, with libFuzzer and its coverage tools. run.sh installs it
# under .deps/fuzz. The standard library and all other libraries are those of .deps/build.
name: tensord-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.0
  - compiler-rt22=22.1.0
  - llvm-tools-22=22.1.0
