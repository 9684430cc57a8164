# shellcheck shell=bash
# `./dev bench [SUITE [ARGS]]`: prints Markdown tables. The GPU's benchmarks are in gpu-check.

suites=(cpu serving)
if (($#)); then
  [[ $1 == cpu || $1 == serving ]] || die "the suites are cpu and serving, not '$1'"
  suites=("$1")
  shift
fi
for suite in "${suites[@]}"; do
  # shellcheck source=/dev/null
  (source "${root:?}/bench/$suite/run.sh")
  echo
done
