# shellcheck shell=bash disable=SC2034
# Functions that create conda and Python environments under $DEPS. An environment remembers the
# packages that it was asked for, and is made again only when they change.

DEPS=${DEPS:-$PWD/.deps}
TORCH_VERSIONS='>=2.10,<2.15'

say() { echo "vitpar: $*" >&2; }

has_gpu() { nvidia-smi --list-gpus &>/dev/null; }

# Whether to install the CUDA build of LibTorch.
wants_cuda() { [[ ${CUDA:-} == ON ]] || { [[ ${CUDA:-} != OFF ]] && has_gpu; }; }

conda_tool() { command -v micromamba || command -v mamba || command -v "${CONDA_EXE:-conda}"; }

# Prints the packages in the given environment files, one a line.
packages_of() { sed -sn '/^dependencies:/,$ s/^  - //p' "$@"; }

# Narrows LibTorch and PyTorch, in the packages on standard input, to the cpu or cuda builds.
with_torch_build() { sed -E "s/^(libtorch|pytorch) .*/& $1*/"; }

is_current() { [[ -f $1/.packages && $(<"$1/.packages") == "$2" ]]; }

# conda_env FOLDER < packages
conda_env() {
  local folder=$1 packages tool
  mapfile -t packages
  is_current "$folder" "${packages[*]}" && return
  tool=$(conda_tool) || { say "none of micromamba, mamba and conda is on PATH"; return 1; }
  say "installing into $folder with ${tool##*/}"
  rm -rf "$folder"
  "$tool" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
    "${packages[@]}" >/dev/null || return
  echo "${packages[*]}" >"$folder/.packages"
}

# pip_env FOLDER PACKAGE...
pip_env() {
  local folder=$1
  shift
  is_current "$folder" "$*" && return
  say "installing into $folder with pip; PyTorch's wheels take several GB"
  python3 -m venv --clear "$folder" && "$folder/bin/pip" install --quiet "$@" || return
  echo "$*" >"$folder/.packages"
}

# Prints the folder of the given Python's torch package.
torch_folder() {
  "$1" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' \
    2>/dev/null
}
