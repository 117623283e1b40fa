# A user's project. run.sh copies it out of the checkout, with the programs that it compiles.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(VITPAR_GIT_URL)
  find_package(Torch REQUIRED)
  include(FetchContent)
  FetchContent_Declare(vitpar GIT_REPOSITORY ${VITPAR_GIT_URL} GIT_TAG ${VITPAR_GIT_TAG})
  FetchContent_MakeAvailable(vitpar)

  get_target_property(linked vitpar::torch INTERFACE_LINK_LIBRARIES)
  if(NOT linked STREQUAL torch OR TARGET vitpar::train OR TARGET vitpar_tests OR VITPAR_WERROR)
    message(FATAL_ERROR "a subproject must build only vitpar::vitpar, on its parent's LibTorch")
  endif()

  # Saving and loading need no more than that.
  add_executable(checkpoint checkpoint.cpp)
  target_link_libraries(checkpoint PRIVATE vitpar::vitpar)
else()
  find_package(vitpar 0.1 REQUIRED)
  add_executable(pretrain_gpt pretrain_gpt.cpp)
  target_link_libraries(pretrain_gpt PRIVATE vitpar::train)

  get_target_property(linked vitpar::train INTERFACE_LINK_LIBRARIES)
  if(NOT linked STREQUAL vitpar::vitpar)
    message(FATAL_ERROR "vitpar::train asks its users for ${linked}")
  endif()

  # The project's own copies of libraries that vitpar uses too must work beside vitpar's.
  find_package(fmt QUIET)
  find_package(yaml-cpp 0.8 QUIET)
  if(fmt_FOUND AND yaml-cpp_FOUND)
    target_sources(pretrain_gpt PRIVATE own_libraries.cpp)
    target_link_libraries(pretrain_gpt PRIVATE fmt::fmt-header-only yaml-cpp::yaml-cpp)
  endif()
endif()

add_executable(data_parallel data_parallel.cpp)
target_link_libraries(data_parallel PRIVATE vitpar::vitpar)
