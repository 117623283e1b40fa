#!/usr/bin/env bash
# lint.sh [--fix]: the checks that need no build. With --fix, formats the sources instead.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t cpp < <(find include lib apps examples bench test -name '*.h' -o -name '*.cpp' -o -name '*.cu*')

if [[ ${1:-} == --fix ]]; then
  clang-format -i "${cpp[@]}"
  ruff format
  exit
fi

clang-format --dry-run --Werror "${cpp[@]}"
ruff format --check
ruff check
mypy
shellcheck --external-sources .ci/run scripts/*.sh test/package/*.sh examples/*.sh examples/launch/*

# Compiling cannot show this where every library shares LibTorch's include folder, as in conda.
if grep -rnE '^#include' include |
  grep -P '#include (?!<[a-z_]+>|["<](vitpar|ATen|c10|torch)/)|ProcessGroup(Gloo|NCCL)'; then
  echo "error: a public header may include only vitpar, LibTorch without c10d's back ends," \
    "and the standard library" >&2
  exit 1
fi
