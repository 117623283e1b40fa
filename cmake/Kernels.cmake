# Adds lib/kernels to the library: one source for each of the CPU's instruction sets, and one
# for CUDA.

set(VITPAR_CUDA_KERNELS AUTO CACHE STRING "Build our CUDA kernels: AUTO, ON or OFF")
set(VITPAR_CUDA_ARCHITECTURES 80 90 CACHE STRING "To compile them for; newer GPUs use the last's PTX")

set(kernels "${PROJECT_SOURCE_DIR}/lib/kernels")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq)
  foreach(target avx2 avx512)
    string(TOUPPER ${target} capability)
    add_library(vitpar_${target} OBJECT "${kernels}/cpu.cpp")
    target_link_libraries(vitpar_${target} PRIVATE vitpar_options vitpar::torch)
    target_compile_definitions(vitpar_${target} PRIVATE
      VITPAR_TARGET=${target} CPU_CAPABILITY=${capability} CPU_CAPABILITY_${capability})
    # GCC takes the undefined lanes in its own AVX-512 intrinsics for a fault.
    target_compile_options(vitpar_${target} PRIVATE ${${target}_flags} -O3 -ffp-contract=fast -fno-math-errno
      -fvisibility=hidden -fvisibility-inlines-hidden
      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized -fno-gnu-unique>)
    # The linker keeps one copy of each inline function, and these copies would crash on a CPU that
    # lacks their instructions. So every symbol outside the target's namespace is made local,
    # which objcopy cannot do to GCC's unique symbols.
    add_custom_command(OUTPUT ${target}.o DEPENDS vitpar_${target} $<TARGET_OBJECTS:vitpar_${target}>
      COMMAND "${CMAKE_CXX_COMPILER}" -r -nostdlib -Wl,--force-group-allocation
        $<TARGET_OBJECTS:vitpar_${target}> -o ${target}.o
      COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=_ZN6vitpar3ops7kernels?${target}*" ${target}.o
      VERBATIM)
    target_sources(vitpar PRIVATE ${target}.o)
  endforeach()
endif()

# Sets `command` to the nvcc call that compiles the kernels, or `problem` to why there is none.
function(vitpar_find_nvcc)
  get_filename_component(projects_own "${CMAKE_CUDA_COMPILER}" DIRECTORY)
  find_program(VITPAR_NVCC nvcc PATH_SUFFIXES bin
    HINTS "${VITPAR_TORCH_ROOT}" ${VITPAR_CUDA_TOOLKIT} ${projects_own})
  if(NOT VITPAR_NVCC)
    set(problem "nvcc was not found; VITPAR_NVCC can name it" PARENT_SCOPE)
    return()
  endif()
  set(host "${CMAKE_CXX_COMPILER}")
  if(CMAKE_CUDA_HOST_COMPILER)
    set(host "${CMAKE_CUDA_HOST_COMPILER}")
  endif()
  set(command "${VITPAR_NVCC}" -c -std=c++20 -O3 --expt-relaxed-constexpr
    "-I${PROJECT_SOURCE_DIR}/include" -ccbin "${host}"
    -Xcompiler=-fPIC,-fvisibility=hidden)
  foreach(architecture IN LISTS VITPAR_CUDA_ARCHITECTURES)
    list(APPEND command -gencode=arch=compute_${architecture},code=sm_${architecture})
    set(ptx -gencode=arch=compute_${architecture},code=compute_${architecture})
  endforeach()
  list(APPEND command ${ptx})

  # An nvcc may be too old, refuse the host's compiler or an architecture, or need another CUDA
  # runtime than LibTorch's. So a small kernel over the same headers is compiled and linked first.
  file(TIMESTAMP "${VITPAR_NVCC}" installed)
  set(probed "${command};${installed};${VITPAR_TORCH_ROOT}")
  if(NOT VITPAR_PROBED_NVCC STREQUAL probed)
    set(probe "${CMAKE_CURRENT_BINARY_DIR}/nvcc_probe")
    execute_process(COMMAND ${command} "${kernels}/cuda_probe.cu" -o "${probe}.o"
      RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(NOT failed)
      try_compile(links SOURCE_FROM_CONTENT probe.cpp "int main() {}"
        LINK_LIBRARIES "${probe}.o" vitpar::torch OUTPUT_VARIABLE output NO_CACHE)
    endif()
    if(failed OR NOT links)
      file(WRITE "${probe}.log" "${output}")
      set(problem "${VITPAR_NVCC} cannot build them; see ${probe}.log" PARENT_SCOPE)
      return()
    endif()
    set(VITPAR_PROBED_NVCC "${probed}" CACHE INTERNAL "The nvcc call that was found to work")
  endif()
  set(command "${command}" PARENT_SCOPE)
endfunction()

set(problem "")
if(NOT VITPAR_CUDA_KERNELS)
  set(problem "VITPAR_CUDA_KERNELS is off")
elseif(NOT VITPAR_TORCH_CUDA)
  set(problem "this build has no CUDA")
else()
  vitpar_find_nvcc()
endif()
string(TOUPPER "${VITPAR_CUDA_KERNELS}" wish)
if(problem AND wish AND NOT wish STREQUAL "AUTO")
  message(FATAL_ERROR "VITPAR_CUDA_KERNELS is on, but ${problem}")
elseif(problem)
  message(STATUS "vitpar: CUDA kernels OFF (${problem})")
else()
  list(JOIN VITPAR_CUDA_ARCHITECTURES ", " architectures)
  message(STATUS "vitpar: CUDA kernels ON (architectures ${architectures}, by ${VITPAR_NVCC})")
  # A new warning of a user's nvcc must not end a build that did not ask for the kernels.
  if(VITPAR_WERROR AND NOT wish STREQUAL "AUTO")
    list(APPEND command --Werror=all-warnings)
  endif()
  # The file needs none of LibTorch, so it can do without CMake's CUDA language and its probes.
  add_custom_command(OUTPUT cuda_kernels.o DEPFILE cuda_kernels.d DEPENDS "${kernels}/cuda.cu"
    COMMAND ${command} "${kernels}/cuda.cu" -o cuda_kernels.o -MD -MF cuda_kernels.d VERBATIM)
  target_sources(vitpar PRIVATE cuda_kernels.o)
  set_source_files_properties(kernels/launch.cpp PROPERTIES
    COMPILE_DEFINITIONS VITPAR_USE_CUDA_KERNELS SKIP_PRECOMPILE_HEADERS ON)
endif()
