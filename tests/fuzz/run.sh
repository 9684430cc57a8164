#!/usr/bin/env bash
# Installs clang, builds the fuzzers, and runs them: run.sh [--seconds N] [TARGET...]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"

use_build_environment
python_environment python "$root/tests/requirements.txt"
conda_environment fuzz "$root/tests/fuzz/environment.yml"
build release tensord
build fuzz fuzzers
PYTHONPATH="$root/client/python:$root/tests/service:$root/client/examples:$root/bench/models" \
  "$deps/python/bin/python" "$root/tests/fuzz/seeds.py" "$root/build/bin/tensord" \
  "$root/build-fuzz/seeds" >&2
exec "$deps/python/bin/python" "$root/tests/fuzz/fuzz.py" "$@"
