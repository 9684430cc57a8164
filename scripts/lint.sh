# shellcheck shell=bash
# `./dev lint [--fix] [FILE...]`: runs every linter, on these files or on all, and fails if any does.
# TENSORD_LINT_BUILD names another build folder for clang-tidy than build/.

fix=false
files=()
failed=()

for argument in "$@"; do
  case $argument in
    --fix) fix=true ;;
    -*) die "lint takes --fix and file names, not '$argument'" ;;
    *)
      [[ -e $argument ]] || die "there is no file '$argument'"
      files+=("$(realpath --relative-to="${root:?}" "$argument")")
      ;;
  esac
done

conda_environment lint "$root/scripts/lint-environment.yml"
use_python
tools="${deps:?}/lint/bin"
cd "$root" || exit

# Folders stand for the files in them; new files count, ignored and deleted ones do not.
listing=$(git ls-files --cached --others --exclude-standard -- "${files[@]}") ||
  die "lint needs a git checkout"
files=()
while read -r file; do
  if [[ -f $file ]]; then files+=("$file"); fi
done <<<"$listing"

# check NAME PATTERN COMMAND...: runs the command on the files that match, if there are any.
check() {
  local name=$1 pattern=$2 file matching=()
  shift 2
  for file in "${files[@]}"; do
    if [[ $file =~ $pattern ]]; then matching+=("$file"); fi
  done
  ((${#matching[@]})) || return 0
  say "$name: ${#matching[@]} files"
  "$@" "${matching[@]}" || failed+=("$name")
}

# buf reads whole modules; the file names only decide whether it runs.
buf_lint() { "$tools/buf" lint; }

# It is not among the pinned tools.
hadolint_if_installed() {
  if command -v hadolint >/dev/null; then hadolint "$@"; else say "skipped: it is not installed"; fi
}

clang_tidy() {
  local folder=${TENSORD_LINT_BUILD:-build} log generated
  if ! log=$(cmake --preset release -B "$folder" 2>&1); then
    say "$log"
    return 1
  fi
  mapfile -t generated < <(ninja -C "$folder" -t targets all |
    sed -n 's/^\([^/].*\.\(pb\.h\|inc\)\): CUSTOM_COMMAND$/\1/p')
  ninja -C "$folder" --quiet "${generated[@]}" &&
    python scripts/tidy.py --clang-tidy "$tools/clang-tidy" --build "$folder" "$@"
}

cpp='\.(cc|h|cu|cuh)$'
python='\.pyi?$'
if $fix; then
  check clang-format "$cpp" "$tools/clang-format" -i
  check "ruff fix" "$python" "$tools/ruff" check --quiet --fix-only
  check "ruff format" "$python" "$tools/ruff" format --quiet
else
  check clang-format "$cpp" "$tools/clang-format" --dry-run --Werror
  check "ruff format" "$python" "$tools/ruff" format --quiet --diff
fi
check "ruff check" "$python" "$tools/ruff" check --quiet
check shellcheck '(\.sh|^dev|^scripts/gpu-check|^\.ci/run)$' "$tools/shellcheck" --external-sources
check hadolint '(^|/)Dockerfile$' hadolint_if_installed
check buf '(\.proto|^buf\.yaml)$' buf_lint
# Generated modules have their types in a stub beside them.
files=("${files[@]/%_pb2.py/_pb2.pyi}")
check mypy '^(client|scripts|bench|deploy)/.*\.py$' "$deps/python/bin/mypy" --no-error-summary
check clang-tidy "$cpp" clang_tidy

((${#failed[@]} == 0)) || die "failed: $(IFS=, && echo "${failed[*]}")"
say "all checks passed"
