#!/usr/bin/env bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on the translation units whose path matches PATTERN.
# These are the units that the build compiles, and one for each public header alone. The
# precompiled header is left out, so that it cannot stand in for a missing include.
set -euo pipefail
cd "$(dirname "$0")/.."

database=$1/tidy
mkdir -p "$database"
sed -E 's/ -Winvalid-pch.*cmake_pch\.hxx//; s/ -fno-inline-[a-z-]+| -fopenmp| -Wno-maybe-uninitialized//g' \
  "$1/compile_commands.json" >"$database/compile_commands.json"
# conda's compiler searches its environment's headers unasked, so the commands do not name them.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$1/CMakeCache.txt")

mapfile -t units < <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$database/compile_commands.json" |
  grep -vE 'cmake_pch|/empty\.cpp|/_deps/' | grep -E "${2:-}")
echo "clang-tidy: ${#units[@]} translation units"

tidy() {
  xargs --no-run-if-empty -d '\n' -n 1 -P "${JOBS:-$(nproc)}" \
    clang-tidy --quiet -p "$database" --config-file=.clang-tidy "$@" \
    --extra-arg="-idirafter${compiler%/*}/../include" 2> >(grep -v ' generated\.$' >&2)
}

# The other units check a header's code, so its own unit only has to compile.
status=0
printf '%s\n' "${units[@]}" | sed '\|/test/headers/|d' | tidy || status=1
printf '%s\n' "${units[@]}" | sed '\|/test/headers/|!d' |
  tidy --checks='-*,clang-diagnostic-*,misc-header-include-cycle' || status=1
exit $status
