# How vitpar's own sources are compiled. None of this reaches a user's targets.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug or RelWithDebInfo" FORCE)
  endif()
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

  find_program(VITPAR_CCACHE ccache)
  if(VITPAR_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    # Without these allowances ccache skips every file that uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER "${VITPAR_CCACHE}")
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env
      "CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime")
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_library(vitpar_options INTERFACE)
# A folder of lib/ includes the private headers of another by their path from there.
target_include_directories(vitpar_options INTERFACE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/lib")
# Programs get -fPIC too, or they could not share the library's precompiled header.
target_compile_options(vitpar_options INTERFACE -fPIC -fno-semantic-interposition
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${VITPAR_WERROR}>:-Werror>)
# GCC otherwise spends a tenth of its time on collecting garbage, of which it finds little.
target_compile_options(vitpar_options INTERFACE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1500000>)
# LibTorch's at::parallel_for is a template, which runs on one thread unless this is on.
target_compile_options(vitpar_options INTERFACE -fopenmp)
target_link_options(vitpar_options INTERFACE -fopenmp)

# The source of targets that have none of their own.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
add_library(vitpar_precompiled OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
target_link_libraries(vitpar_precompiled PRIVATE vitpar_options vitpar::torch)
target_precompile_headers(vitpar_precompiled PRIVATE
  <ATen/ATen.h> <torch/csrc/autograd/custom_function.h> <torch/nn/module.h>)

# The files that use it spend their time inside LibTorch and the kernels, and -O1 compiles them in
# about three quarters of the time. A folder that needs a higher level takes OPTIMIZE instead.
set(VITPAR_PRECOMPILED_LEVEL $<$<CONFIG:Release>:-O1> CACHE INTERNAL "")
target_compile_options(vitpar_precompiled PRIVATE ${VITPAR_PRECOMPILED_LEVEL})

function(vitpar_use_precompiled_torch target)
  target_link_libraries(${target} PRIVATE vitpar::torch)
  target_compile_options(${target} PRIVATE ${VITPAR_PRECOMPILED_LEVEL})
  target_precompile_headers(${target} REUSE_FROM vitpar_precompiled)
endfunction()

# Compiles the files that match GLOB as one translation unit, the object library <owner>_<name>,
# and adds it to `owner`. OPTIMIZE replaces the level of a release build. It does not go with
# PRECOMPILED: GCC would return to the header's level, and leave the folder's loops scalar.
function(vitpar_add_folder owner name)
  cmake_parse_arguments(arg "PRECOMPILED" "OPTIMIZE" "GLOB;USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${arg_GLOB})
  if(NOT sources)
    return()
  endif()
  set(target ${owner}_${name})
  add_library(${target} OBJECT ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${VITPAR_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${target} PRIVATE vitpar_options ${arg_USES})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${arg_OPTIMIZE}>)
  if(arg_PRECOMPILED)
    vitpar_use_precompiled_torch(${target})
  endif()
  target_sources(${owner} PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# Builds each FROM/NAME.cpp into TO/NAME, as the target vitpar_<group>_NAME. The target
# vitpar_<group> builds them all, and the variable VITPAR_<GROUP> lists them.
function(vitpar_add_programs group)
  cmake_parse_arguments(arg "ON_DEMAND;PRECOMPILED" "FROM;TO" "" ${ARGN})
  add_custom_target(vitpar_${group})
  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${arg_FROM}/*.cpp")
  set(targets "")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    set(target vitpar_${group}_${name})
    add_executable(${target} "${source}")
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} EXCLUDE_FROM_ALL ${arg_ON_DEMAND}
      RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${arg_TO}")
    target_link_libraries(${target} PRIVATE vitpar_options vitpar::train)
    if(arg_PRECOMPILED)
      vitpar_use_precompiled_torch(${target})
    endif()
    add_dependencies(vitpar_${group} ${target})
    list(APPEND targets ${target})
  endforeach()
  string(TOUPPER ${group} group)
  set(VITPAR_${group} ${targets} PARENT_SCOPE)
endfunction()
