# shellcheck shell=bash
# `./dev bench instructions [FLAG...]`: the instructions that the server takes for a request, beside
# the echo's. Sourced by scripts/bench.sh.

conda_environment valgrind "${root:?}/bench/instructions/environment.yml"
build release tensord tensord-echo
PATH="${deps:?}/valgrind/bin:$PATH" "$root/dev" python \
  "$root/bench/instructions/run_instructions.py" --bin-dir "$root/build/bin" "$@"
