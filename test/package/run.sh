#!/usr/bin/env bash
# run.sh installed|git BUILD: builds a project outside the checkout against the installed package,
# or against the checkout's last commit as a git URL, and trains on two ranks. The project gets the
# compiler and the LibTorch of the folder BUILD.
set -euo pipefail
build=$(realpath "$2")
source=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

cp -R "$source/test/package" project
cp "$source/examples/data_parallel.cpp" "$source/apps/pretrain_gpt.cpp" project

prefixes=$(cached CMAKE_PREFIX_PATH)
if [[ $1 == installed ]]; then
  cmake --install "$build" --prefix staged >/dev/null
  mv staged prefix # an installation may be moved
  launcher=prefix/bin/vitpar
  options=(-DCMAKE_PREFIX_PATH="$work/prefix;$prefixes")
  if nm --dynamic --defined-only --demangle prefix/lib*/libvitpar*.so |
    grep -E '\b(fmt|cxxopts|nlohmann|YAML)::'; then
    echo "error: the libraries export these symbols of private dependencies" >&2
    exit 1
  fi
else
  launcher=$build/bin/vitpar
  options=(-DCMAKE_PREFIX_PATH="$prefixes" -DTorch_DIR="$(cached Torch_DIR)"
    -DVITPAR_GIT_URL="file://$source" -DVITPAR_GIT_TAG="$(git -C "$source" rev-parse HEAD)")
fi

cmake -S project -B out -G "$(cached CMAKE_GENERATOR)" \
  -DCMAKE_CXX_COMPILER="$(cached CMAKE_CXX_COMPILER)" "${options[@]}"
cmake --build out --parallel "${JOBS:-2}"

"$launcher" launch --nproc 2 out/data_parallel
if [[ $1 == installed ]]; then
  out/pretrain_gpt --preset gpt-tiny --mock-data --nproc 2 --train-iters 5 --eval-iters 0
fi
echo "the outside project ($1) trained on two ranks"
