# vitpar::train is a shared library, so that its users need none of its dependencies. Both
# libraries must then be shared, or a program would hold vitpar::vitpar twice.
if(VITPAR_BUILD_TRAIN)
  set(BUILD_SHARED_LIBS ON)
endif()

function(vitpar_add_library target name)
  add_library(${target} "${PROJECT_BINARY_DIR}/empty.cpp")
  add_library(vitpar::${name} ALIAS ${target})
  target_link_options(${target} PRIVATE LINKER:--build-id  # by which ranks compare their builds
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/private_symbols.map")
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

vitpar_add_library(vitpar vitpar)
target_compile_features(vitpar PUBLIC cxx_std_20)
target_include_directories(vitpar PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(vitpar PUBLIC vitpar::torch)
target_link_options(vitpar PUBLIC -fopenmp)

target_link_libraries(vitpar PRIVATE $<BUILD_INTERFACE:vitpar_dependencies> $<INSTALL_INTERFACE:z>)

set(uses USES vitpar_dependencies)
foreach(folder io schedule)
  vitpar_add_folder(vitpar ${folder} GLOB ${folder}/*.cpp ${uses})
endforeach()
foreach(folder dist attention nn optim fused pipeline models checkpoint)
  vitpar_add_folder(vitpar ${folder} GLOB ${folder}/*.cpp PRECOMPILED ${uses})
endforeach()
vitpar_add_folder(vitpar ops GLOB ops/*.cpp kernels/launch.cpp OPTIMIZE -O3 ${uses} vitpar::torch)

include(../cmake/Kernels.cmake)

# Each back end's headers reach one source file.
set_source_files_properties(dist/gloo.cpp dist/nccl.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(dist/gloo.cpp PROPERTIES
  INCLUDE_DIRECTORIES "${VITPAR_GLOO_INCLUDE_DIR}")
if(VITPAR_WITH_NCCL AND TARGET vitpar_dist)
  target_include_directories(vitpar_dist SYSTEM PRIVATE "${VITPAR_NCCL_INCLUDE_DIR}")
endif()

if(VITPAR_BUILD_TRAIN)
  vitpar_add_library(vitpar_train train)
  target_link_libraries(vitpar_train PUBLIC vitpar::vitpar
    PRIVATE $<BUILD_INTERFACE:vitpar_train_dependencies>)
  # A fetched SentencePiece carries a protobuf of its own, which must not stand in for LibTorch's.
  target_link_options(vitpar_train PRIVATE LINKER:--exclude-libs=ALL)
  target_compile_definitions(vitpar_train_dependencies INTERFACE
    VITPAR_VERSION="${PROJECT_VERSION}")

  set(uses USES vitpar_train_dependencies)
  vitpar_add_folder(vitpar_train config GLOB config/*.cpp OPTIMIZE -O1 ${uses})
  vitpar_add_folder(vitpar_train data GLOB data/*.cpp OPTIMIZE -O3 ${uses} vitpar::torch)
  foreach(folder fields chat translate huggingface log process hardware estimate train tasks selftest
      commands)
    vitpar_add_folder(vitpar_train ${folder} GLOB ${folder}/*.cpp PRECOMPILED ${uses})
  endforeach()
  target_link_libraries(vitpar_train_fields PRIVATE vitpar_field_formats)
endif()
