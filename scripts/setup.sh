#!/usr/bin/env bash
# setup.sh BUILD [--tests]: configures the folder BUILD by the first route that can finish.
# BUILD/choice.sh keeps the choice for later runs, and BUILD/env.sh puts its tools on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environments.sh
source scripts/routes.sh

build=$(realpath -m "$1")
with_tests=${2:-}
mkdir -p "$build"

chosen_route='' chosen_torch='' chosen_cuda='' chosen_by_name=''
# shellcheck source=/dev/null
[[ ! -f $build/choice.sh ]] || source "$build/choice.sh"
CUDA=${CUDA:-$chosen_cuda}
[[ $CUDA =~ ^(ON|OFF|AUTO|)$ ]] || { say "CUDA must be ON, OFF or AUTO, not $CUDA"; exit 2; }
[[ ${ROUTE:-} =~ ^(python|conda|wheel|)$ ]] ||
  { say "ROUTE must be python, conda or wheel, not $ROUTE"; exit 2; }

by_name=yes
if [[ -n ${LIBTORCH:-} ]]; then
  LIBTORCH=$(realpath -m "$LIBTORCH")
  routes=(named)
elif [[ -n ${ROUTE:-} ]]; then
  routes=("$ROUTE")
elif [[ -n $chosen_by_name ]]; then
  LIBTORCH=$chosen_torch
  routes=("$chosen_route")
else
  by_name=''
  mapfile -t routes < <(printf '%s\n' "$chosen_route" python conda wheel | awk 'NF && !seen[$0]++')
fi

configure() {
  local path=${tools:+$tools/bin:}$PATH arguments=() extra
  # After a failure the cache holds another route's findings, so the mark is set only on success.
  if [[ ! -f $build/env.sh || $torch != "$chosen_torch" ]]; then
    arguments=(--fresh -DVITPAR_BUILD_TESTS=OFF)
    if PATH=$path command -v ninja >/dev/null; then arguments+=(-G Ninja); fi
  fi
  arguments+=(-DTorch_DIR="$torch/share/cmake/Torch" -DVITPAR_CUDA="${CUDA:-AUTO}" "${options[@]}")
  [[ -z $with_tests ]] || arguments+=(-DVITPAR_BUILD_TESTS=ON -DVITPAR_WERROR=ON)
  read -ra extra <<<"${CMAKE_ARGS:-}"

  rm -f "$build/env.sh"
  if ! PATH=$path GIT_TERMINAL_PROMPT=0 \
    cmake -S . -B "$build" "${arguments[@]}" "${extra[@]}" &>"$log"; then
    say "CMake failed; its whole output is in $log"
    grep --max-count 1 --after-context 4 '^CMake Error' "$log" >&2 || tail -n 5 "$log" >&2
    return 1
  fi
  echo "export PATH=\"${tools:+$tools/bin:}\$PATH\"" >"$build/env.sh"
  printf 'chosen_route=%q chosen_torch=%q chosen_cuda=%q chosen_by_name=%q\n' \
    "$route" "$torch" "$CUDA" "$by_name" >"$build/choice.sh"
}

for route in "${routes[@]}"; do
  torch='' tools='' options=() log=$build/setup-$route.log
  if "route_$route" && configure; then
    sed -n "s/^-- vitpar: LibTorch [0-9].*/&, by the $route route/; s/^-- vitpar/vitpar/p" "$log"
    exit
  fi
  [[ -n $by_name ]] || say "passing over the $route route"
done
say "set-up failed; docs/install.md says what each route needs"
exit 1
