cmake_minimum_required(VERSION 3.25)
project(vitpar VERSION 0.1.0 LANGUAGES CXX)

include(CMakeDependentOption)
include(GNUInstallDirs)

option(VITPAR_BUILD_TRAIN "Build vitpar::train and the programs" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(VITPAR_BUILD_TESTS "Build the tests and the examples"
  ${PROJECT_IS_TOP_LEVEL} VITPAR_BUILD_TRAIN OFF)
option(VITPAR_INSTALL "Add the rules of cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(VITPAR_WERROR "Treat warnings as errors" OFF)
option(VITPAR_UNITY "Compile each folder as one translation unit" ON)

include(cmake/VitparTorch.cmake)
include(cmake/Compile.cmake)
include(cmake/Backends.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(lib)

if(VITPAR_BUILD_TRAIN)
  vitpar_add_programs(programs FROM apps TO bin PRECOMPILED)
  vitpar_add_programs(benchmarks FROM bench TO bench ON_DEMAND PRECOMPILED)
endif()
if(VITPAR_BUILD_TESTS)
  vitpar_add_programs(examples FROM examples TO examples PRECOMPILED)
  enable_testing()
  add_subdirectory(test)
endif()
if(VITPAR_INSTALL)
  include(cmake/Install.cmake)
endif()
