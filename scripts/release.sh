# shellcheck shell=bash
# What `./dev install` and `./dev package` share, and so what the image and the archive are made by.

built=${root:?}/build-package

# configure_release [cpu|cuda]: sets $flavour. With no argument, it is cuda if nvcc is found.
configure_release() {
  local wanted=${1:-} cuda=ON log
  case $wanted in
    cpu) cuda=OFF ;;
    cuda | '') ;;
    *) die "the flavour is cpu or cuda, not '$wanted'" ;;
  esac
  log=$(cmake -S "$root" --preset package -DTENSORD_CUDA=$cuda -DCMAKE_INSTALL_LIBDIR=lib 2>&1) ||
    die "$log"
  flavour=cuda
  if ! ninja -C "$built" -t query tensord_cuda_kernels &>/dev/null; then
    flavour=cpu
    log=$(sed -n 's/^-- Building for the CPU only: //p' <<<"$log")
    [[ $wanted != cuda ]] || die "the CUDA kernels cannot be built: $log"
    [[ $wanted == cpu ]] || say "this build will serve on the CPU only: $log"
  fi
}

# require_cuda SERVER: fails unless that program has the kernels, and can use each library.
require_cuda() {
  local name
  [[ $("${CXX%g++}readelf" --wide --sections "$1") == *' .nv_fatbin '* ]] ||
    die "$1 has no CUDA kernels"
  # It holds the names of the functions that it looks up, if it was built with their headers.
  for name in nvrtcCreateProgram cublasLtMatmul cudnnConvolutionForward; do
    grep --quiet --text "$name" "$1" ||
      die "$1 cannot call $name: its library's header was not found; see docs/gpu.md"
  done
}

# install_release PREFIX [cpu|cuda]: tensord and tensorctl, with their libraries and licences.
install_release() {
  configure_release "${2:-}"
  build package tensord tensorctl
  if [[ ${2:-} == cuda ]]; then require_cuda "$built/bin/tensord"; fi
  cmake --install "$built" --component programs --strip --prefix "$1" >/dev/null
  say "installed the $flavour build in $1"
}
