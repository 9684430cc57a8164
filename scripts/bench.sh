# shellcheck shell=bash
# `./dev bench [SUITE [ARGS]]`: prints Markdown tables. The GPU's benchmarks are in gpu-check.

suites=(cpu library serving access update durable models triton python)
if (($#)); then
  [[ " ${suites[*]} " == *" $1 "* ]] || die "the suites are ${suites[*]}, not '$1'"
  suites=("$1")
  shift
fi
for suite in "${suites[@]}"; do
  # shellcheck source=/dev/null
  (source "${root:?}/bench/$suite/run.sh")
  echo
done
