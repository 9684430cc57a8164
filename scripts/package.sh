# shellcheck shell=bash
# `./dev package [cpu|cuda]`: an archive that runs from any folder, on a machine that has only glibc
# 2.28 or newer and, for GPUs, NVIDIA's driver.

# shellcheck source=scripts/release.sh
source "${root:?}/scripts/release.sh"

largest_mib=50
(($# <= 1)) || die "usage: ./dev package [cpu|cuda]"
stage=$built/stage/tensord
rm -rf "$built/stage"
install_release "$stage" "$@"

# What gpu-check runs.
programs=(tensord-load)
libraries=()
if [[ $flavour == cuda ]]; then
  programs+=(tensord-gpu-cases tensord-gpu-device-check tensord-echo)
  libraries+=(tensord_gpu_kernel_bench)
fi
build package "${programs[@]}" "${libraries[@]}"
checks=("${programs[@]/#/bin/}")
for library in "${libraries[@]}"; do checks+=("lib/lib$library.so"); done
for file in "${checks[@]}"; do
  "${CXX%g++}strip" --strip-unneeded -o "$stage/$file" "$built/$file"
done
python "$root/scripts/bundle.py" --environment "${deps:?}/build" --strip "${CXX%g++}strip" \
  --libraries "$stage/lib/tensord" --licences "$stage/share/doc/tensord/third-party" \
  "${checks[@]/#/$stage/}"
if ldd "$stage"/bin/* | grep -F -e 'not found' -e "$deps/"; then
  die "the libraries above are missing from the archive"
fi

mkdir -p "$stage"/{scripts,bench/cpu,bench/gpu/models,bench/models,deploy} "$root/dist"
cp "$root"/scripts/{gpu-check,servers.sh} "$stage/scripts/"
cp "$root"/bench/gpu/*.py "$stage/bench/gpu/"
cp "$root"/bench/gpu/models/*.py "$stage/bench/gpu/models/"
cp "$root/bench/cpu/timing.py" "$stage/bench/cpu/"
cp "$root"/bench/models/{check_on_gpu,export,local_server,samples,small_models}.py \
  "$stage/bench/models/"
(cd "$root" && find client/examples/*.py client/python/tensord -name '*.py' \
  -exec cp --parents --target-directory "$stage" {} +)
cp -r "$root"/{README.md,LICENSE,docs,protos} "$stage/"
cp -r "$root/deploy/systemd" "$stage/deploy/"
rm "$stage/protos/CMakeLists.txt"

version=$("$stage/bin/tensord" --version)
name=${version// /-}-$flavour-linux-x86_64
mv "$stage" "$built/stage/$name"
# Four files hold the same CUDA kernels, which only xz's largest window reaches across. The pinned
# Python has its library, where the system may not.
archive=$root/dist/$name.tar.xz
tar --create --owner 0 --group 0 --sort name --directory "$built/stage" "$name" |
  python -c 'import lzma, sys
sys.stdout.buffer.write(lzma.compress(sys.stdin.buffer.read(), preset=9))' >"$archive"
size=$(stat --format %s "$archive")
((size < largest_mib << 20)) || die "$archive is larger than $largest_mib MiB"
say "wrote ${archive#"$root"/} ($((size >> 20)) MiB)"
