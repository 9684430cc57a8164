# The benchmarks' peers, and the exporter of models. `./dev bench` installs them under .deps/bench;
# CI never does.
name: tensord-bench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  # PyPI's PyTorch would bring gigabytes of CUDA libraries.
  - pytorch-cpu=2.14.1
  - numpy=2.5.4
  - pip
  # The makers' own wheels, which need no particular protobuf or Abseil beside PyTorch's.
  - pip:
      - grpcio==1.86.1
      - onnx==1.23.2
      - onnxruntime==1.31.1
      - transformers==5.27.1
