# Defines vitpar::torch, the LibTorch that vitpar and its users link, and sets
#   VITPAR_TORCH_ROOT      the folder that holds its include/, lib/ and share/
#   VITPAR_TORCH_VERSION, VITPAR_TORCH_LIBRARY_DIRS
#   VITPAR_TORCH_CUDA      whether its CUDA libraries are linked
#   VITPAR_TORCH_BACKENDS  USE_C10D_GLOO and USE_C10D_NCCL, as far as it has them
#
# A project that has called find_package(Torch) keeps that LibTorch. Otherwise LibTorch is found in
# the same places but imported here, because its own package insists on nvcc, MKL's headers and
# protobuf, and vitpar needs none of them. This file is also installed with the package.

set(VITPAR_CUDA AUTO CACHE STRING "Link LibTorch's CUDA libraries: AUTO, ON or OFF")

# Sets `result` to CUDA's headers and runtime, in the major version that LibTorch was built with.
function(vitpar_find_cuda result)
  file(STRINGS "${VITPAR_TORCH_ROOT}/lib/libc10_cuda.so" runtime_name
    REGEX "^libcudart.*\\.so\\.[0-9]+$" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+$" major "${runtime_name}")
  find_program(nvcc nvcc NO_CACHE)
  file(GLOB toolkits "${VITPAR_TORCH_ROOT}/targets/*" /usr/local/cuda*)
  list(PREPEND toolkits ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
  if(nvcc)
    file(REAL_PATH "${nvcc}" nvcc)
    get_filename_component(nvcc_toolkit "${nvcc}/../.." ABSOLUTE)
    list(APPEND toolkits "${nvcc_toolkit}")
  endif()
  # The runtime that LibTorch loads comes first: a process must not hold two.
  file(GLOB wheel_libraries "${VITPAR_TORCH_ROOT}/../nvidia/*/lib")

  foreach(toolkit IN LISTS toolkits)
    if(EXISTS "${toolkit}/include/crt/host_defines.h" AND EXISTS "${toolkit}/include/cublas_v2.h")
      file(STRINGS "${toolkit}/include/cuda_runtime_api.h" same_major
        REGEX "define CUDART_VERSION +${major}[0-9][0-9][0-9]$")
      find_library(runtime NAMES ${runtime_name} cudart NO_CACHE
        HINTS "${VITPAR_TORCH_ROOT}/lib" ${wheel_libraries} "${toolkit}/lib64" "${toolkit}/lib")
      if(same_major AND runtime)
        set(${result}_INCLUDE "${toolkit}/include" PARENT_SCOPE)
        set(${result}_RUNTIME "${runtime}" PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()

  string(CONCAT problem "LibTorch in ${VITPAR_TORCH_ROOT} was built for CUDA ${major}, but no "
    "CUDA ${major} toolkit was found (CUDA_HOME can name one)")
  if(VITPAR_CUDA STREQUAL "AUTO")
    message(STATUS "vitpar: ${problem}; building for the CPU only")
  else()
    message(FATAL_ERROR "${problem}, and VITPAR_CUDA is on")
  endif()
endfunction()

function(vitpar_import_torch)
  set(lib "${VITPAR_TORCH_ROOT}/lib")
  set(includes "${VITPAR_TORCH_ROOT}/include" "${VITPAR_TORCH_ROOT}/include/torch/csrc/api/include")
  set(libraries "${lib}/libtorch_cpu.so" "${lib}/libc10.so")
  if(VITPAR_CUDA AND EXISTS "${lib}/libtorch_cuda.so")
    vitpar_find_cuda(cuda)
  elseif(VITPAR_CUDA AND NOT VITPAR_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "VITPAR_CUDA is on, but LibTorch in ${VITPAR_TORCH_ROOT} has no CUDA")
  endif()
  if(cuda_INCLUDE)
    list(APPEND includes "${cuda_INCLUDE}")
    # libtorch_cuda registers its kernels when it is loaded, even if no symbol of it is used.
    list(PREPEND libraries "-Wl,--push-state,--no-as-needed,${lib}/libtorch_cuda.so,--pop-state"
      "${lib}/libc10_cuda.so" "${cuda_RUNTIME}")
    cmake_path(GET cuda_RUNTIME PARENT_PATH cuda_lib)
    set(VITPAR_TORCH_LIBRARY_DIRS "${lib}" "${cuda_lib}" PARENT_SCOPE)
    set(VITPAR_TORCH_CUDA ON PARENT_SCOPE)
    set(VITPAR_CUDA_TOOLKIT "${cuda_INCLUDE}/.." PARENT_SCOPE)
  else()
    list(REMOVE_ITEM VITPAR_TORCH_BACKENDS USE_C10D_NCCL)
    set(VITPAR_TORCH_BACKENDS ${VITPAR_TORCH_BACKENDS} PARENT_SCOPE)
  endif()
  foreach(other "${lib}/libtorch_hip.so" "${lib}/libtorch_xpu.so")
    if(EXISTS "${other}")
      list(PREPEND libraries "-Wl,--push-state,--no-as-needed,${other},--pop-state")
    endif()
  endforeach()
  find_package(Threads REQUIRED)
  target_include_directories(vitpar::torch INTERFACE ${includes})
  target_compile_definitions(vitpar::torch INTERFACE USE_DISTRIBUTED ${VITPAR_TORCH_BACKENDS})
  target_link_libraries(vitpar::torch INTERFACE ${libraries} Threads::Threads)
endfunction()

# Sets the variables above from the files of LibTorch's own package.
function(vitpar_locate_torch)
  find_path(Torch_DIR TorchConfig.cmake HINTS ${Torch_ROOT} ENV Torch_ROOT ENV Torch_DIR
    PATH_SUFFIXES share/cmake/Torch Torch)
  if(NOT EXISTS "${Torch_DIR}/TorchConfig.cmake")
    message(FATAL_ERROR "LibTorch was not found. Add its folder to CMAKE_PREFIX_PATH, or run "
      "`make build` in vitpar's checkout, which installs it.")
  endif()
  file(REAL_PATH "${Torch_DIR}" package)
  include("${package}/TorchConfigVersion.cmake")
  if(PACKAGE_VERSION VERSION_LESS 2.10)
    message(FATAL_ERROR "vitpar needs LibTorch 2.10 or later; ${package} has ${PACKAGE_VERSION}")
  endif()
  file(READ "${package}/../Caffe2/Caffe2Targets.cmake" targets)
  string(REGEX MATCHALL "USE_C10D_(GLOO|NCCL)" backends "${targets}")
  get_filename_component(root "${package}/../../.." ABSOLUTE)
  set(VITPAR_TORCH_ROOT "${root}" PARENT_SCOPE)
  set(VITPAR_TORCH_VERSION "${PACKAGE_VERSION}" PARENT_SCOPE)
  set(VITPAR_TORCH_BACKENDS ${backends} PARENT_SCOPE)
endfunction()

if(NOT TARGET vitpar::torch)
  vitpar_locate_torch()
  set(VITPAR_TORCH_LIBRARY_DIRS "${VITPAR_TORCH_ROOT}/lib")
  set(VITPAR_TORCH_CUDA OFF)
  add_library(vitpar::torch INTERFACE IMPORTED GLOBAL)
  if(TARGET torch)
    target_link_libraries(vitpar::torch INTERFACE torch)
    if(TARGET torch_cuda)
      set(VITPAR_TORCH_CUDA ON)
    endif()
  else()
    vitpar_import_torch()
  endif()
endif()
