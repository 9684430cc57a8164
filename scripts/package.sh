# shellcheck shell=bash
# `./dev package`: an archive that runs from any folder, on a machine that has only glibc 2.28 or
# newer and, for GPUs, NVIDIA's driver.

largest_mib=50
programs=(tensord tensorctl tensord-load)
libraries=()
built=${root:?}/build-package
build package "${programs[@]}"
if [[ -d $built/kernels/cuda/kernels ]]; then
  programs+=(tensord-gpu-cases tensord-gpu-device-check tensord-echo)
  libraries+=(tensord_gpu_kernel_bench)
  build package "${programs[@]}" "${libraries[@]}"
  flavour=cuda
else
  say "nvcc 13 was not found, so this archive serves on the CPU only"
  flavour=cpu
fi

version=$("$built/bin/tensord" --version)
name=${version// /-}-$flavour-linux-x86_64
stage=$built/stage/$name
rm -rf "$built/stage"
mkdir -p "$stage"/{bin,lib,scripts,bench/cpu,bench/gpu/models,bench/models} "$root/dist"

for program in "${programs[@]}"; do cp "$built/bin/$program" "$stage/bin/"; done
ldd "$stage"/bin/* | sed -n "s|.* => \(${deps:?}/.*\) (0x.*|\1|p" |
  awk -F / '!seen[$NF]++' | xargs -d '\n' cp --dereference --target-directory "$stage/lib"
for library in "${libraries[@]}"; do cp "$built/lib/lib$library.so" "$stage/lib/"; done
"${CXX%g++}strip" --strip-unneeded "$stage"/bin/* "$stage"/lib/*
# shellcheck disable=SC2016 # $ORIGIN is for the loader.
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$stage"/bin/* "$stage"/lib/*
if ldd "$stage"/bin/* | grep -F -e 'not found' -e "$deps/"; then
  die "the libraries above are missing from the archive"
fi

cp "$root"/scripts/{gpu-check,servers.sh} "$stage/scripts/"
cp "$root"/bench/gpu/*.py "$stage/bench/gpu/"
cp "$root"/bench/gpu/models/*.py "$stage/bench/gpu/models/"
cp "$root/bench/cpu/timing.py" "$stage/bench/cpu/"
cp "$root"/bench/models/{check_on_gpu,export,local_server,samples,small_models}.py \
  "$stage/bench/models/"
(cd "$root" && find client/examples/*.py client/python/tensord -name '*.py' \
  -exec cp --parents --target-directory "$stage" {} +)
cp -r "$root"/{README.md,LICENSE,docs,protos} "$stage/"
rm "$stage/protos/CMakeLists.txt"

# With gzip it would pass the limit. The pinned Python has xz's library, where the system may not.
archive=$root/dist/$name.tar.xz
tar --create --owner 0 --group 0 --directory "$built/stage" "$name" |
  python -c 'import lzma, sys; sys.stdout.buffer.write(lzma.compress(sys.stdin.buffer.read()))' \
    >"$archive"
size=$(stat --format %s "$archive")
((size < largest_mib << 20)) || die "$archive is larger than $largest_mib MiB"
say "wrote ${archive#"$root"/} ($((size >> 20)) MiB)"
