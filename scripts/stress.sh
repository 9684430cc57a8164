# shellcheck shell=bash
# `./dev stress [TRIAL...] [FLAGS]`: builds what the trials need, runs them and prints one table.

use_python
export PYTHONPATH="${root:?}/tests/service:$root/client/python:$root/bench/access"
stress=("${deps:?}/python/bin/python" "$root/tests/stress/stress.py" "$@")

[[ " $* " == *" --help "* || " $* " == *" -h "* ]] && exec "${stress[@]}"
folders=$("${stress[@]}" --builds)
for folder in $folders; do
  case $folder in
    build) build release ;;
    *) build "${folder#build-}" tensord tensord-emulated ;;
  esac
done
exec "${stress[@]}"
