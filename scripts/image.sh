# shellcheck shell=bash
# `./dev image`: builds the Dockerfile's targets with docker, podman or buildah, and checks them.

image_usage() {
  cat <<'TEXT'
usage: ./dev image [cpu] [cuda] [OPTION...] [-- BUILD FLAG...]

Builds the images tensord:cpu and tensord, or the named one, and checks that each serves.

  --tool NAME    docker, podman or buildah; by default the first of them that works
  --build-only   do not check
  --check-only   check the images that are there

Build flags go to the tool, as in: -- --build-arg RUNTIME_IMAGE=ubuntu:24.04
TEXT
}

# Docker's client is often there without an engine.
tool_works() { "$1" info &>/dev/null; }

targets=()
tool=
building=true
checking=true
while (($#)); do
  case $1 in
    cpu | cuda) targets+=("$1") ;;
    --tool)
      [[ ${2:-} =~ ^(docker|podman|buildah)$ ]] || die "--tool takes docker, podman or buildah"
      tool=$2
      shift
      ;;
    --build-only) checking=false ;;
    --check-only) building=false ;;
    -h | --help)
      image_usage
      exit
      ;;
    --)
      shift
      break
      ;;
    *)
      image_usage >&2
      die "image does not take '$1'"
      ;;
  esac
  shift
done
((${#targets[@]})) || targets=(cpu cuda)
$building || $checking || die "--build-only and --check-only leave nothing to do"

if [[ $tool ]]; then
  tool_works "$tool" || die "$tool does not work here; '$tool info' says why"
else
  for candidate in docker podman buildah; do
    if tool_works "$candidate"; then
      tool=$candidate
      break
    fi
  done
  [[ $tool ]] || die "none of docker, podman and buildah is installed and working"
fi

flags=(--build-arg "CMAKE_BUILD_PARALLEL_LEVEL=$CMAKE_BUILD_PARALLEL_LEVEL")
# The OCI format has no health check.
[[ $tool == docker ]] || flags+=(--format docker --layers)
# That needs no container runtime, which a machine with only buildah may be unable to run.
[[ $tool != buildah ]] || flags+=(--isolation "${BUILDAH_ISOLATION:-chroot}")

for target in "${targets[@]}"; do
  image=tensord:latest
  [[ $target == cuda ]] || image=tensord:$target
  if $building; then
    say "building $image with $tool"
    "$tool" build "${flags[@]}" --target "$target" --tag "$image" "$@" "${root:?}"
  fi
  if $checking; then
    say "checking $image with $tool"
    check=(python "$root/scripts/image/check_image.py" --tool "$tool" --target "$target" "$image")
    [[ $tool != buildah || $EUID == 0 ]] || check=(buildah unshare -- "${check[@]}")
    "${check[@]}"
  fi
done
