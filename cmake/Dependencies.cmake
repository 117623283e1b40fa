# The small libraries behind vitpar and its tests: installed ones first, else their sources.

include(FetchContent)

add_library(vitpar_dependencies INTERFACE)
add_library(vitpar_train_dependencies INTERFACE)
target_link_libraries(vitpar_train_dependencies INTERFACE vitpar_dependencies)

macro(vitpar_fetch package repository tag)
  message(STATUS "vitpar: ${package} is not installed; using the sources of ${tag}")
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)  # yaml-cpp 0.8 asks for a CMake that 4.0 has dropped
  # A SOURCE_SUBDIR that does not exist leaves add_subdirectory to us: before CMake 3.28 that is
  # the way to keep a dependency's files out of our installation.
  FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${repository}.git
    GIT_TAG ${tag} GIT_SHALLOW ON UPDATE_DISCONNECTED ON SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${package})
  string(TOLOWER ${package} name)
  add_subdirectory("${${name}_SOURCE_DIR}" "${${name}_BINARY_DIR}" EXCLUDE_FROM_ALL SYSTEM)
endmacro()

function(vitpar_require package version repository tag)
  find_package(${package} ${version} CONFIG QUIET GLOBAL)
  if(NOT ${package}_FOUND)
    vitpar_fetch(${package} ${repository} ${tag})
  endif()
endfunction()

# The same for a library that distributions ship with no CMake package. Its sources make `target`,
# with the options NAME=VALUE that follow.
function(vitpar_require_library package header library target repository tag)
  find_path(VITPAR_${package}_INCLUDE_DIR ${header})
  find_library(VITPAR_${package}_LIBRARY ${library})
  set(include "${VITPAR_${package}_INCLUDE_DIR}")
  if(include AND VITPAR_${package}_LIBRARY)
    set(target "${VITPAR_${package}_LIBRARY}")
  else()
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    foreach(option IN LISTS ARGN)
      string(REPLACE = ";" option ${option})
      set(${option})
    endforeach()
    vitpar_fetch(${package} ${repository} ${tag})
    set(include "${${package}_SOURCE_DIR}/src")
  endif()
  target_include_directories(vitpar_train_dependencies SYSTEM INTERFACE "${include}")
  target_link_libraries(vitpar_train_dependencies INTERFACE ${target})
endfunction()

# Some LibTorch packages carry a fmt that would hide any other on the include path.
if(EXISTS "${VITPAR_TORCH_ROOT}/include/fmt/format.h")
  target_compile_definitions(vitpar_dependencies INTERFACE FMT_HEADER_ONLY=1)
  target_link_libraries(vitpar_dependencies INTERFACE vitpar::torch)
else()
  vitpar_require(fmt 9 fmtlib/fmt 12.1.0)
  target_link_libraries(vitpar_dependencies INTERFACE fmt::fmt-header-only)
endif()

vitpar_require(nlohmann_json 3.11 nlohmann/json v3.12.0)
find_package(ZLIB REQUIRED)
target_link_libraries(vitpar_dependencies INTERFACE nlohmann_json::nlohmann_json ZLIB::ZLIB)

if(NOT VITPAR_BUILD_TRAIN)
  return()
endif()

vitpar_require(cxxopts 3.1 jarro2783/cxxopts v3.2.1)
vitpar_require(yaml-cpp 0.7 jbeder/yaml-cpp 0.8.0)
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_package(TIFF REQUIRED)

# An image library that must be installed, as the target vitpar_<library>. Not every distribution
# gives these a CMake package.
function(vitpar_require_installed library header)
  find_path(VITPAR_${library}_INCLUDE_DIR ${header})
  find_library(VITPAR_${library}_LIBRARY ${library})
  if(NOT VITPAR_${library}_INCLUDE_DIR OR NOT VITPAR_${library}_LIBRARY)
    message(FATAL_ERROR
      "vitpar::train needs lib${library} and its header ${header}; docs/install.md names the packages")
  endif()
  add_library(vitpar_${library} INTERFACE)
  target_include_directories(vitpar_${library} SYSTEM INTERFACE "${VITPAR_${library}_INCLUDE_DIR}")
  target_link_libraries(vitpar_${library} INTERFACE "${VITPAR_${library}_LIBRARY}")
  target_link_libraries(vitpar_train_dependencies INTERFACE vitpar_${library})
endfunction()

vitpar_require_installed(exif libexif/exif-data.h)
vitpar_require_installed(turbojpeg turbojpeg.h)
vitpar_require_installed(webpdemux webp/demux.h)
vitpar_require_installed(webp webp/decode.h)
vitpar_require_library(pcre2 pcre2.h pcre2-8 pcre2-8-static PCRE2Project/pcre2 pcre2-10.46
  PCRE2_SUPPORT_JIT=ON PCRE2_BUILD_TESTS=OFF PCRE2_BUILD_PCRE2GREP=OFF)
vitpar_require_library(utf8proc utf8proc.h utf8proc utf8proc JuliaStrings/utf8proc v2.9.0)
vitpar_require_library(sentencepiece sentencepiece_processor.h sentencepiece sentencepiece-static
  google/sentencepiece v0.2.1 SPM_ENABLE_SHARED=OFF SPM_ENABLE_TCMALLOC=OFF)
target_link_libraries(vitpar_train_dependencies INTERFACE
  cxxopts::cxxopts JPEG::JPEG PNG::PNG TIFF::TIFF
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

# The libraries of the field formats are optional: without one, its files are refused with an error
# that names it. Each of LIBRARIES is a list of alternatives, joined by |. Only the sources that use
# the target vitpar_field_formats see the headers, and VITPAR_WITH_<NAME>.
add_library(vitpar_field_formats INTERFACE)
function(vitpar_field_format name header)
  cmake_parse_arguments(arg "" "" "LIBRARIES;SUFFIXES" ${ARGN})
  string(TOUPPER ${name} upper)
  option(VITPAR_WITH_${upper} "Read and write ${name} files, if the library is installed" ON)
  if(NOT VITPAR_WITH_${upper})
    return()
  endif()
  find_path(VITPAR_${upper}_INCLUDE_DIR ${header} PATH_SUFFIXES ${arg_SUFFIXES})
  set(include "${VITPAR_${upper}_INCLUDE_DIR}")
  set(libraries "")
  foreach(names IN LISTS arg_LIBRARIES)
    string(REPLACE | ";" names ${names})
    list(GET names 0 first)
    find_library(VITPAR_${first}_LIBRARY NAMES ${names} NAMES_PER_DIR PATH_SUFFIXES ${arg_SUFFIXES})
    list(APPEND libraries "${VITPAR_${first}_LIBRARY}")
  endforeach()
  if(NOT include OR libraries MATCHES -NOTFOUND)
    message(STATUS "vitpar: no ${name} files, since their library is not installed")
    return()
  endif()
  # An HDF5 that was built for MPI needs MPI's headers too.
  try_compile(usable SOURCE_FROM_CONTENT probe.cpp "#include <${header}>\nint main() {}\n" NO_CACHE
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${include}" LINK_LIBRARIES ${libraries} ZLIB::ZLIB)
  if(NOT usable)
    message(STATUS "vitpar: no ${name} files, since ${include}/${header} cannot be compiled and linked")
    return()
  endif()
  target_compile_definitions(vitpar_field_formats INTERFACE VITPAR_WITH_${upper})
  target_include_directories(vitpar_field_formats SYSTEM INTERFACE "${include}")
  target_link_libraries(vitpar_train_dependencies INTERFACE ${libraries})
endfunction()

vitpar_field_format(HDF5 hdf5_hl.h LIBRARIES hdf5_hl hdf5 SUFFIXES hdf5/serial)
vitpar_field_format(NetCDF netcdf.h LIBRARIES netcdf)
# conda-forge has nifticlib only as a part of ITK.
vitpar_field_format(NIfTI nifti1_io.h LIBRARIES "niftiio|ITKniftiio-5.4" SUFFIXES nifti ITK-5.4)

if(VITPAR_BUILD_TESTS)
  vitpar_require(Catch2 3 catchorg/Catch2 v3.8.1)
endif()
