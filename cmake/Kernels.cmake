# Adds lib/ops/kernels to the library: one source for each of the CPU's instruction sets, and one
# for CUDA.

option(VITPAR_CUDA_KERNELS "Run our CUDA kernels in place of LibTorch's operations" OFF)
set(VITPAR_CUDA_ARCHITECTURES 80 90 CACHE STRING "To compile them for; newer GPUs use the last's PTX")

set(kernels "${PROJECT_SOURCE_DIR}/lib/ops/kernels")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq)
  # The linker keeps the first copy of an inline function, so these come last, the widest at the end.
  foreach(target avx2 avx512)
    string(TOUPPER ${target} capability)
    add_library(vitpar_${target} OBJECT "${kernels}/cpu.cpp")
    target_link_libraries(vitpar_${target} PRIVATE vitpar_options vitpar::torch)
    target_compile_definitions(vitpar_${target} PRIVATE
      VITPAR_TARGET=${target} CPU_CAPABILITY=${capability} CPU_CAPABILITY_${capability})
    # GCC takes the undefined lanes in its own AVX-512 intrinsics for a fault.
    target_compile_options(vitpar_${target} PRIVATE ${${target}_flags} -O3 -ffp-contract=fast -fno-math-errno
      -fvisibility=hidden -fvisibility-inlines-hidden $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
    target_sources(vitpar PRIVATE $<TARGET_OBJECTS:vitpar_${target}>)
  endforeach()
endif()

if(VITPAR_CUDA_KERNELS)
  find_program(VITPAR_NVCC nvcc PATH_SUFFIXES bin
    HINTS "${VITPAR_TORCH_ROOT}" "${VITPAR_CUDA_TOOLKIT}")
  if(NOT VITPAR_TORCH_CUDA OR NOT VITPAR_NVCC)
    message(FATAL_ERROR "VITPAR_CUDA_KERNELS needs a LibTorch with CUDA, and nvcc")
  endif()
  set(codes "")
  foreach(architecture IN LISTS VITPAR_CUDA_ARCHITECTURES)
    list(APPEND codes -gencode=arch=compute_${architecture},code=sm_${architecture})
    set(ptx -gencode=arch=compute_${architecture},code=compute_${architecture})
  endforeach()
  # The file needs none of LibTorch, so it can do without CMake's CUDA language and its probes.
  add_custom_command(OUTPUT cuda_kernels.o DEPFILE cuda_kernels.d DEPENDS "${kernels}/cuda.cu"
    COMMAND "${VITPAR_NVCC}" -c "${kernels}/cuda.cu" -o cuda_kernels.o -MD -MF cuda_kernels.d
      -std=c++20 -O3 --expt-relaxed-constexpr ${codes} ${ptx} "-I${PROJECT_SOURCE_DIR}/include"
      -ccbin "${CMAKE_CXX_COMPILER}" -Xcompiler=-fPIC,-fvisibility=hidden
      $<$<BOOL:${VITPAR_WERROR}>:--Werror=all-warnings>
    VERBATIM COMMAND_EXPAND_LISTS)
  target_sources(vitpar PRIVATE cuda_kernels.o)
  set_source_files_properties(ops/launch.cpp PROPERTIES
    COMPILE_DEFINITIONS VITPAR_USE_CUDA_KERNELS SKIP_PRECOMPILE_HEADERS ON)
endif()
