#!/usr/bin/env bash
# gpu_bundle.sh BUILD BUNDLE: builds against PyPI's torch==$TORCH_VERSION in the folder BUILD, and
# fills the folder BUNDLE with all that gpu_run.sh needs on a machine that has the same wheel.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environments.sh

build=$(realpath -m "$1")
bundle=$(realpath -m "$2")
version=${TORCH_VERSION:-2.11.0}

if [[ -z ${LIBTORCH:-} ]]; then
  pip_env "$DEPS/wheel-$version" "torch==$version"
  LIBTORCH=$(torch_folder "$DEPS/wheel-$version/bin/python")
fi
if conda_tool >/dev/null; then
  tools=$DEPS/conda-tools
  packages_of environment.yml | grep -Ev '^(libtorch|hdf5|libnetcdf|libitk)' | conda_env "$tools"
  export PATH=$tools/bin:$PATH CXX=$tools/bin/g++ CMAKE_PREFIX_PATH=$tools
fi
# The bundle is there to test the kernels, so it must not be built without them. It leaves out the
# libraries of the field formats, which would bring dozens of others.
formats="-DVITPAR_WITH_HDF5=OFF -DVITPAR_WITH_NETCDF=OFF -DVITPAR_WITH_NIFTI=OFF"
CMAKE_ARGS="-DVITPAR_CUDA_KERNELS=ON $formats ${CMAKE_ARGS:-}" LIBTORCH=$LIBTORCH CUDA=ON \
  scripts/setup.sh "$build" --tests
cmake --build "$build" --parallel "${JOBS:-$(nproc)}" --target vitpar_tests

rm -rf "$bundle"
mkdir -p "$bundle"/{lib,test,bench}
cp -R "$build/bin" "$bundle"
mkdir "$bundle/examples" && cp "$build"/examples/{own_*,two_towers} "$bundle/examples"
cp "$build/test/vitpar_tests" "$bundle/test"
# LibTorch with its own libraries, CUDA and the C library come from the other machine; so does
# libstdc++, unless the compiler brought a newer one.
ldd "$build/test/vitpar_tests" | awk -v deps="$DEPS/" '
  /site-packages|libgomp|libomp/ || !$3 { next }
  index($3, deps) || /lib(vitpar|yaml|Catch2|pcre2|utf8|sentencepiece)/ ||
  /lib(jpeg|turbojpeg|png|exif|webp|sharpyuv|tiff|deflate|Lerc|jbig|zstd|lzma)/ { print $3 }' |
  xargs -d '\n' cp --dereference --target-directory "$bundle/lib"
strip --strip-unneeded "$bundle"/{bin,examples,lib,test}/*
cp bench/*.py "$bundle/bench"
cp scripts/gpu_run.sh "$bundle/run.sh"
sed -n "s/^__version__ = '\([0-9.]*\).*/\1/p" "$LIBTORCH/version.py" >"$bundle/torch-version"
say "$bundle holds $(du -sm "$bundle" | cut -f 1) MiB; on the other machine, start its run.sh"
