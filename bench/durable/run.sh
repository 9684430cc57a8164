# shellcheck shell=bash
# `./dev bench durable [FOLDER]`: durable updates and restarts, on the disk of FOLDER, which needs
# 3 GiB free. Sourced by scripts/bench.sh.

use_python
build release tensord
PYTHONPATH="${root:?}/client/python:$root/bench/cpu:$root/bench/models" "${deps:?}/python/bin/python" \
  "$root/bench/durable/run_durable.py" --server "$root/build/bin/tensord" "$@"
