# shellcheck shell=bash disable=SC2034
# What vit.sh and gpt.sh share. The programs come from VITPAR_BIN_DIR, or else from the checkout's
# build/bin.

examples=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
bin=${VITPAR_BIN_DIR:-$examples/../build/bin}

fail() {
  echo "error: $*" >&2
  exit 2
}

# on NAME: whether that variable is set to anything but 0, false, no or off.
on() {
  local value=${!1:-0}
  [[ ! ${value,,} =~ ^(0|false|no|off)$ ]]
}

# given PATTERN: whether the script was given a flag that matches, such as "bf16|fp64".
arguments=$(printf '%s\n' "$@")
given() { grep -qE -- "^--($1)(=|$)" <<<"$arguments"; }

# whole NAME...: they are unset or whole numbers, and so safe in arithmetic.
whole() {
  local name
  for name; do
    [[ ${!name:-0} =~ ^(0|[1-9][0-9]*)$ ]] || fail "$name must be a whole number, not '${!name}'"
  done
}

# This machine's GPUs, or 1 without any.
local_gpus() {
  local count
  count=$(nvidia-smi --list-gpus 2>/dev/null | grep -c ^GPU) || count=1
  echo "$count"
}
