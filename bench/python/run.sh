# shellcheck shell=bash
# `./dev bench python [--quick]`: the Python client beside bare grpcio and Arrow Flight. Sourced by
# scripts/bench.sh.

python_environment flight "${root:?}/bench/python/requirements.txt"
build release tensord
PYTHONPATH="$root/client/python" "${deps:?}/flight/bin/python" "$root/bench/python/run_python.py" \
  --server "$root/build/bin/tensord" "$@"
