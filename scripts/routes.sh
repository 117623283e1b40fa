# shellcheck shell=bash disable=SC2034
# The ways to a LibTorch. Each function fails with a reason, or sets
#   torch    the folder of LibTorch
#   tools    optionally, a folder whose bin/ goes first on PATH
#   options  optionally, arguments for CMake

route_named() {
  [[ -f $LIBTORCH/share/cmake/Torch/TorchConfig.cmake ]] ||
    { say "LIBTORCH=$LIBTORCH has no share/cmake/Torch/TorchConfig.cmake"; return 1; }
  torch=$LIBTORCH
}

route_python() {
  torch=$(torch_folder python3) || { say "python3 has no PyTorch"; return 1; }
  grep -qsE "^__version__ = .2\.1[0-4]\." "$torch/version.py" ||
    { say "the version of PyTorch in $torch is not $TORCH_VERSIONS"; return 1; }
  # A build that would leave the GPU idle for want of a toolkit gives way to the next route.
  if wants_cuda && [[ -e $torch/lib/libtorch_cuda.so ]]; then
    options=(-DVITPAR_CUDA=ON)
  fi
}

route_conda() {
  local kind=cpu files=(environment.yml)
  if wants_cuda; then
    kind=cuda
    files+=(environment-cuda.yml)
    has_gpu || export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0}
  fi
  torch=$DEPS/conda-$kind
  tools=$torch
  packages_of "${files[@]}" | with_torch_build $kind | conda_env "$torch" || return
  # This compiler is known not to warn, and `make test` can then reuse what `make demo` compiled.
  options=(-DCMAKE_CXX_COMPILER="$tools/bin/g++" -DCMAKE_PREFIX_PATH="$tools" -DVITPAR_WERROR=ON)
}

route_wheel() {
  command -v "${CXX:-c++}" >/dev/null || { say "there is no C++ compiler"; return 1; }
  tools=$DEPS/wheel
  pip_env "$tools" "torch$TORCH_VERSIONS" 'cmake>=3.25' ninja || return
  torch=$(torch_folder "$tools/bin/python")
}
