# shellcheck shell=bash
# `./dev deploy-check [--quick] [PYTEST ARGS]`: runs tests/deploy. --quick runs the tests of the
# chart and the alerts, and installs only helm for them.

use_python
conda_environment helm "${root:?}/deploy/helm/environment.yml"
PATH="${deps:?}/helm/bin:$PATH"
if [[ ${1:-} == --quick ]]; then
  set -- -m quick "${@:2}"
  build release tensord tensorctl
else
  conda_environment deploy "$root/deploy/environment.yml"
  PATH="$deps/deploy/bin:$PATH"
  build release tensord tensord-emulated tensorctl
fi
exec "$deps/python/bin/python" -m pytest "$root/tests/deploy" "$@"
