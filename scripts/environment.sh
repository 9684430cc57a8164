# shellcheck shell=bash
# Installs pinned dependencies under .deps and puts them on the path. Expects $root.

# Resolved, so that several checkouts may share one folder through a link.
deps=$(realpath -m "${root:?}/.deps") || return

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$*"
  exit 1
}

# Prints the path of a program that can create conda environments.
conda_tool() {
  command -v micromamba || command -v mamba || command -v conda || fetch_micromamba
}

fetch_micromamba() {
  local version=2.3.2-0 tool="$deps/micromamba"
  local sum=ffc3cb8d52d4d6b354bdbb979c407719c485392b74e462cbd50811aa88e58f85
  local url="https://github.com/mamba-org/micromamba-releases/releases/download/$version/micromamba-linux-64"
  if [[ ! -x $tool ]]; then
    say "fetching micromamba $version"
    mkdir -p "$deps"
    if ! curl -fsSL --retry 2 --connect-timeout 20 -o "$tool.part" "$url" ||
      ! sha256sum --check --status <<<"$sum  $tool.part"; then
      rm -f "$tool.part"
      die "could not fetch $url. Install micromamba, mamba or conda" \
        "(https://mamba.readthedocs.io), put it on PATH and run this again."
    fi
    chmod +x "$tool.part"
    mv "$tool.part" "$tool"
  fi
  echo "$tool"
}

# Environments hold absolute paths, so one is current only for this file and this folder.
stamp() { { cat "$1" && echo "$deps"; } | sha256sum; }
is_current() { [[ -f $1/.stamp && $(<"$1/.stamp") == "$(stamp "$2")" ]]; }

# conda_environment NAME FILE: makes .deps/NAME match FILE.
conda_environment() {
  local prefix="${deps:?}/$1" file=$2 tool
  is_current "$prefix" "$file" && return
  [[ $(uname -sm) == "Linux x86_64" ]] || die "the pinned dependencies are for Linux on x86-64"
  tool=$(conda_tool) || exit
  say "installing ${file#"$root"/} into .deps/$1"
  rm -rf "$prefix"
  if [[ $tool == *micromamba ]]; then
    "$tool" create --quiet --yes --root-prefix "${MAMBA_ROOT_PREFIX:-$deps/mamba}" \
      --prefix "$prefix" --file "$file" >&2
  else
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --quiet --prefix "$prefix" \
      --file "$file" >&2
  fi
  stamp "$file" >"$prefix/.stamp"
}

# python_environment NAME REQUIREMENTS: makes the virtual environment .deps/NAME match the file.
python_environment() {
  local prefix="${deps:?}/$1" file=$2
  is_current "$prefix" "$file" && return
  say "installing ${file#"$root"/} into .deps/$1"
  rm -rf "$prefix"
  "$deps/build/bin/python" -m venv "$prefix"
  "$prefix/bin/python" -m pip install --quiet --requirement "$file" >&2
  stamp "$file" >"$prefix/.stamp"
}

use_build_environment() {
  conda_environment build "$root/environment.yml"
  export PATH="$deps/build/bin:$PATH"
  export CMAKE_PREFIX_PATH="$deps/build"
  export CC="$deps/build/bin/x86_64-conda-linux-gnu-gcc"
  export CXX="$deps/build/bin/x86_64-conda-linux-gnu-g++"
  export CUDAHOSTCXX="$CXX"
  # Lets checkouts in different folders share compiled objects.
  export CCACHE_BASEDIR="$root" CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content
  export CCACHE_SLOPPINESS=pch_defines,time_macros # Or it caches nothing with a precompiled header.
  # Ninja's default of two more jobs than cores can exhaust a small machine's memory.
  export CMAKE_BUILD_PARALLEL_LEVEL="${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  export CTEST_PARALLEL_LEVEL="${CTEST_PARALLEL_LEVEL:-$(nproc)}"
}

# build PRESET [TARGET...]
build() {
  local preset=$1 log
  shift
  log=$(cmake -S "$root" --preset "$preset" 2>&1) || die "$log"
  (cd "$root" && cmake --build --preset "$preset" ${1:+--target "$@"}) >&2
}
