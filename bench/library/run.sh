# shellcheck shell=bash
# `./dev bench library [FLAG...]`: times the operator library beside its peers and, without flags,
# the planning of long graphs. Sourced by scripts/bench.sh.

conda_environment bench "${root:?}/bench/environment.yml"
build release tensord_cpu_bench
"${deps:?}/bench/bin/python" "$root/bench/cpu/run_library.py" --build-dir "$root/build" "$@"
if (($# == 0)); then
  echo
  "$deps/bench/bin/python" "$root/bench/cpu/run_planning.py" --build-dir "$root/build"
fi
