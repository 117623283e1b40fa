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
python scripts/check_sources.py
