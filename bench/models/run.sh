# shellcheck shell=bash
# `./dev bench models [FLAG...]`: times real models beside ONNX Runtime. Sourced by scripts/bench.sh.

conda_environment bench "${root:?}/bench/environment.yml"
build release tensord
PYTHONPATH="$root/client/python:$root/bench/cpu" "${deps:?}/bench/bin/python" \
  "$root/bench/models/run_models.py" --server "$root/build/bin/tensord" "$@"
