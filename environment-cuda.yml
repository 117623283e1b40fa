# Added to environment.yml for a CUDA build: the headers that LibTorch's own headers include, and nvcc.
name: vitpar
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-crt
  - cuda-cudart-dev
  - cuda-nvcc-impl
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
