#!/usr/bin/env bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on the translation units whose path matches PATTERN.
# These are the units that the build compiles, and one for each public header alone.
set -euo pipefail
cd "$(dirname "$0")/.."

database=$(realpath "$1")/tidy
mkdir -p "$database"
# conda's compiler searches its environment's headers unasked, so the commands do not name them.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$1/CMakeCache.txt")
prefix=${compiler%/*}/..

# Nearly all of a unit's time goes into LibTorch's headers, unless Clang has precompiled them. PyPI's
# clang-tidy comes without that compiler.
clang=$(command -v "clang++-$(clang-tidy --version | sed -n 's/.*version \([0-9]*\).*/\1/p')" || true)
read -ra flags < <(sed -n 's/^ *"command": "[^ ]* \(.*\) -Winvalid-pch -x c++-header .*/\1/p' \
  "$1/compile_commands.json") || true
precompile() {
  "$clang" "${flags[@]}" -fno-openmp -w --gcc-toolchain="$prefix" -idirafter"$prefix/include" \
    -fpch-instantiate-templates -x c++-header "$1" -o "$2"
}

# Prints GCC's commands as Clang takes them.
commands_for_clang() {
  local precompiled=""
  if [[ $clang ]]; then
    precompile "$1/CMakeFiles/vitpar_precompiled.dir/cmake_pch.hxx" "$database/torch.pch"
    precompiled=" -include-pch $database/torch.pch"
  fi
  sed -E "s| -Winvalid-pch.*cmake_pch\.hxx|$precompiled|
    s/ -fno-inline-[a-z-]+| -fopenmp| -fno-gnu-unique| --param=[a-z=0-9-]+| -Wno-maybe-uninitialized//g" \
    "$1/compile_commands.json"
}
if [[ ${compiler##*/} == clang* ]]; then
  cp "$1/compile_commands.json" "$database"
else
  commands_for_clang "$1" >"$database/compile_commands.json"
fi

mapfile -t units < <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$database/compile_commands.json" |
  grep -vE 'cmake_pch|/empty\.cpp|/doc_code\.cpp|/_deps/' | grep -E "${2:-}")
echo "clang-tidy: ${#units[@]} translation units"

tidy() {
  xargs --no-run-if-empty -d '\n' -n 1 -P "${JOBS:-$(nproc)}" \
    clang-tidy --quiet -p "$database" --config-file=.clang-tidy "$@" \
    --extra-arg="-idirafter$prefix/include" 2> >(grep -v ' generated\.$' >&2)
}

status=0
printf '%s\n' "${units[@]}" | sed '\|/test/headers/|d' | tidy || status=1

# The other units check a header's code, so its own unit only has to compile. It gets a precompiled
# header only of what it includes anyway, so that nothing stands in for a missing include.
declare -A units_by_include
for unit in "${units[@]}"; do
  [[ $unit == */test/headers/* ]] || continue
  includes=$("$compiler" -M -MG -nostdinc -Iinclude "$unit")
  largest=$(grep -oE 'torch/nn/module.h|ATen/core/Tensor.h' <<<"$includes" | sort | tail -1 || true)
  units_by_include[${largest:-neither}]+=$unit$'\n'
done
for include in "${!units_by_include[@]}"; do
  arguments=('--checks=-*,clang-diagnostic-*,misc-header-include-cycle')
  if [[ $clang && $include != neither && ${compiler##*/} != clang* ]]; then
    echo "#include <$include>" >"$database/largest.h"
    precompile "$database/largest.h" "$database/largest.pch"
    arguments+=(--extra-arg=-include-pch --extra-arg="$database/largest.pch")
  fi
  printf '%s' "${units_by_include[$include]}" | tidy "${arguments[@]}" || status=1
done
exit $status
