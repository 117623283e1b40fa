# What `make interop`, `make bench` and `make lint` need. torch.compile uses gxx, and clang-tidy the
# built-in headers of clang-22.
name: vitpar-dev
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.13.*
  - pytorch >=2.10,<2.15
  - pip
  - numpy
  - pytest
  - h5py
  - netcdf4
  - nibabel
  - iris-sample-data
  - gxx 14.*
  - clang-22
  - clang-tools 22.*
  - doxygen
  - mypy
  - ruff
  - shellcheck
