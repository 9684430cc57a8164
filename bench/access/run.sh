# shellcheck shell=bash
# `./dev bench access [SECONDS_A_COLUMN]`: what a token and TLS cost. Sourced by scripts/bench.sh.

build release tensord
"${root:?}/dev" python "$root/bench/access/run_access.py" "$root/build/bin/tensord" "$@"
