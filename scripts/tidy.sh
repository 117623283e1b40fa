#!/usr/bin/env bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on the translation units whose path matches PATTERN.
# These are the units that the build compiles, and one for each public header alone. Those have no
# precompiled header, so that it cannot stand in for a missing include.
set -euo pipefail
cd "$(dirname "$0")/.."

database=$(realpath "$1")/tidy
mkdir -p "$database"
# conda's compiler searches its environment's headers unasked, so the commands do not name them.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$1/CMakeCache.txt")
prefix=${compiler%/*}/..

# Prints GCC's commands as Clang takes them. Where the build precompiles LibTorch's headers, so does
# Clang, which halves the time. PyPI's clang-tidy comes without that compiler.
commands_for_clang() {
  local clang flags precompiled=""
  if clang=$(command -v "clang++-$(clang-tidy --version | sed -n 's/.*version \([0-9]*\).*/\1/p')"); then
    read -ra flags < <(sed -n 's/^ *"command": "[^ ]* \(.*\) -Winvalid-pch -x c++-header .*/\1/p' \
      "$1/compile_commands.json")
    "$clang" "${flags[@]}" -fno-openmp -w --gcc-toolchain="$prefix" -idirafter"$prefix/include" \
      -fpch-instantiate-templates -x c++-header "$1/CMakeFiles/vitpar_precompiled.dir/cmake_pch.hxx" \
      -o "$database/torch.pch"
    precompiled=" -include-pch $database/torch.pch"
  fi
  sed -E "s| -Winvalid-pch.*cmake_pch\.hxx|$precompiled|
    s/ -fno-inline-[a-z-]+| -fopenmp| -fno-gnu-unique| -Wno-maybe-uninitialized//g" \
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

# The other units check a header's code, so its own unit only has to compile.
status=0
printf '%s\n' "${units[@]}" | sed '\|/test/headers/|d' | tidy || status=1
printf '%s\n' "${units[@]}" | sed '\|/test/headers/|!d' |
  tidy --checks='-*,clang-diagnostic-*,misc-header-include-cycle' || status=1
exit $status
