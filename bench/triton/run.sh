# shellcheck shell=bash
# `./dev bench triton [FLAG...]`: MiniLM and a lookup under load, beside Triton. Sourced by
# scripts/bench.sh.

python_environment triton "${root:?}/bench/triton/requirements.txt"
build release tensord
PYTHONPATH="$root/bench/cpu" "${deps:?}/triton/bin/python" "$root/bench/triton/run_triton.py" \
  --server "$root/build/bin/tensord" "$@"
