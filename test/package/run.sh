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
cp "$source"/examples/{data_parallel,checkpoint}.cpp "$source/apps/pretrain_gpt.cpp" project

prefixes=$(cached CMAKE_PREFIX_PATH)
if [[ $1 == installed ]]; then
  cmake --install "$build" --prefix staged >/dev/null
  mv staged prefix # an installation may be moved
  launcher=prefix/bin/vitpar
  options=(-DCMAKE_PREFIX_PATH="$work/prefix;$prefixes")
  if nm --dynamic --defined-only prefix/lib*/libvitpar*.so | grep -v ' _ZN6vitpar' |
    grep -E '3fmt|7cxxopts|8nlohmann|4YAML'; then
    echo "error: the libraries export these symbols of private dependencies" >&2
    exit 1
  fi
else
  launcher=$build/bin/vitpar
  options=(-DCMAKE_PREFIX_PATH="$prefixes" -DTorch_DIR="$(cached Torch_DIR)"
    -DVITPAR_GIT_URL="file://$source" -DVITPAR_GIT_TAG="$(git -C "$source" rev-parse HEAD)")
fi

build_project() {
  cmake -S "$1" -B "$2" -G "$(cached CMAKE_GENERATOR)" \
    -DCMAKE_CXX_COMPILER="$(cached CMAKE_CXX_COMPILER)" "${options[@]}"
  cmake --build "$2" --parallel "${JOBS:-2}"
}
build_project project out

"$launcher" launch --nproc 2 out/data_parallel
if [[ $1 == installed ]]; then
  out/pretrain_gpt --preset gpt-tiny --mock-data --nproc 2 --train-iters 5 --eval-iters 0

  # The manual's tutorial, from its empty folder to its last command.
  mkdir digits
  "$source/scripts/doc_code.sh" cmake "$source/docs/tutorial.md" >digits/CMakeLists.txt
  "$source/scripts/doc_code.sh" cpp "$source/docs/tutorial.md" >digits/main.cpp
  build_project digits digits/build
  "$source/scripts/doc_code.sh" sh "$source/docs/tutorial.md" | grep ^build/digits | (cd digits && bash -ex)
else
  "$launcher" launch --nproc 2 out/checkpoint
fi
echo "the outside project ($1) trained on two ranks"
