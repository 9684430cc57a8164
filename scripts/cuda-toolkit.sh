#!/usr/bin/env bash
# cuda-toolkit.sh TOOLKIT RUNTIME, for the Dockerfile: lays out the packages of
# cuda-requirements.txt as a CUDA toolkit in the new folder TOOLKIT, and moves the libraries that
# the server opens, with their licences, into the prefix RUNTIME.
set -euo pipefail
toolkit=${1:?name a folder for the toolkit}
runtime=${2:?name a folder for the libraries}

packages=$(mktemp --directory)
trap 'rm -rf "$packages"' EXIT
python -m pip install --quiet --no-cache-dir --no-deps --only-binary :all: \
  --root-user-action ignore --target "$packages" \
  --requirement "$(dirname "${BASH_SOURCE[0]}")/cuda-requirements.txt"

mv --no-target-directory "$packages/nvidia/cu13" "$toolkit"
mv "$packages"/nvidia/cudnn/include/*.h "$toolkit/include/"
cp "$packages"/nvidia_cuda_runtime-*.dist-info/licenses/License.txt "$toolkit/EULA.txt"
# Packages for pip hold no links, and nvcc and CMake look for these.
mkdir -p "$toolkit/targets/x86_64-linux"
ln -s ../../include ../../lib "$toolkit/targets/x86_64-linux/"
ln -s lib "$toolkit/lib64"
ln -s libcudart.so.13 "$toolkit/lib/libcudart.so"

# Not cuBLAS itself, nor cuDNN's part for recurrent networks: the server calls neither.
mkdir -p "$runtime/cuda/lib64"
mv "$toolkit"/lib/{libnvrtc.so.*,libnvrtc-builtins.so.*,libcublasLt.so.*} \
  "$packages"/nvidia/cudnn/lib/libcudnn{,_graph,_ops,_cnn,_heuristic,_engines_*}.so.* \
  "$runtime/cuda/lib64/"
for name in cuda_nvrtc cublas cudnn; do
  install -D --mode 644 --target-directory "$runtime/share/doc/tensord/third-party/${name/_/-}" \
    "$packages/nvidia_$name"[-_]*.dist-info/licenses/*
done
