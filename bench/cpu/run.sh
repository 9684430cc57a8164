# shellcheck shell=bash
# `./dev bench cpu [FLAG...]`: times the CPU kernels beside their peers. Sourced by scripts/bench.sh.

conda_environment bench "${root:?}/bench/environment.yml"
build release tensord_cpu_bench
"${deps:?}/bench/bin/python" "$root/bench/cpu/run.py" --build-dir "$root/build" "$@"
