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
  - catch2 3.*
