# shellcheck shell=bash
# `./dev bench [SUITE [ARGS]]`: prints Markdown tables. Without a suite it runs all, and then draws
# docs/performance.svg, as `./dev bench chart [FILE...]` does from the ratios on hand or in FILE.
# The GPU's benchmarks are in gpu-check.

suites=(cpu library serving instructions access update durable models triton python)
# A file for each suite, from its last whole run.
ratios="${root:?}/build/ratios"

# run_suite SUITE [ARGS]. Arguments choose rows or shorten rounds, so such a run records nothing.
run_suite() {
  local suite=$1 part="$ratios/$1.part" recording=
  shift
  mkdir -p "$ratios"
  if [[ $* == "" || $* == --long ]]; then
    recording=$part
    : >"$part"
  fi
  (
    export TENSORD_BENCH_RATIOS=$recording
    # shellcheck source=/dev/null
    source "$root/bench/$suite/run.sh"
  )
  if [[ $recording ]]; then mv "$part" "$ratios/$suite.tsv"; fi
  echo
}

draw_chart() {
  if (($# == 0)); then
    shopt -s nullglob
    set -- "$ratios"/*.tsv
  fi
  python "$root/bench/chart/chart.py" --output "$root/docs/performance.svg" "$@"
  say "drew docs/performance.svg"
}

if (($# == 0)); then
  for suite in "${suites[@]}"; do run_suite "$suite"; done
  draw_chart
elif [[ $1 == chart ]]; then
  draw_chart "${@:2}"
elif [[ " ${suites[*]} " == *" $1 "* ]]; then
  run_suite "$@"
else
  die "the suites are ${suites[*]} and chart, not '$1'"
fi
