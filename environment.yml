# What building and testing vitpar needs. `make` creates this environment in .deps/ and picks the
# CPU or CUDA build of LibTorch.
name: vitpar
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch >=2.10,<2.15
  - gxx 14.*
  - cmake >=3.25
  - ninja
  - ccache
  - fmt
  - cxxopts
  - yaml-cpp
  - nlohmann_json
  - zlib
  - pcre2
  - libutf8proc
  - libsentencepiece 0.2.1
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - libexif
  - hdf5 * nompi_*
  - libnetcdf * nompi_*
  # For its copy of nifticlib.
  - libitk-devel 5.4.*
  - catch2 3.*
