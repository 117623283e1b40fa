add_library(vitpar_test_options INTERFACE)
target_include_directories(vitpar_test_options INTERFACE .)
target_compile_definitions(vitpar_test_options INTERFACE
  VITPAR_BIN_DIR="${PROJECT_BINARY_DIR}/bin" VITPAR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(vitpar_test_options INTERFACE
  Catch2::Catch2 nlohmann_json::nlohmann_json ZLIB::ZLIB JPEG::JPEG PNG::PNG TIFF::TIFF vitpar_webp)

add_executable(vitpar_tests "${PROJECT_BINARY_DIR}/empty.cpp")
target_link_libraries(vitpar_tests PRIVATE vitpar::train Catch2::Catch2WithMain vitpar_test_options)
add_dependencies(vitpar_tests vitpar_programs vitpar_examples)

# What `with_wrong_kernel` preloads into a program.
add_library(vitpar_wrong_kernel MODULE preload/wrong_kernel.cpp)
target_include_directories(vitpar_wrong_kernel PRIVATE .)
target_link_libraries(vitpar_wrong_kernel PRIVATE vitpar_options vitpar::vitpar)
target_compile_definitions(vitpar_test_options INTERFACE
  VITPAR_WRONG_KERNEL_LIBRARY="${CMAKE_CURRENT_BINARY_DIR}/libvitpar_wrong_kernel.so")
add_dependencies(vitpar_tests vitpar_wrong_kernel)

# What the tests of endings preload, to hold a job at a chosen phase.
add_library(vitpar_gate MODULE preload/gate.cpp)
target_compile_features(vitpar_gate PRIVATE cxx_std_20)
target_link_libraries(vitpar_gate PRIVATE vitpar_options ${CMAKE_DL_LIBS})
add_dependencies(vitpar_tests vitpar_gate)

# The CUDA kernels' source, as plain C++ over stand-ins for CUDA's headers. A load or store that a
# GPU would refuse as misaligned traps. The fortified longjmp cannot go to another fiber's stack.
add_library(vitpar_emulation STATIC emulation/grid.cpp emulation/kernels.cpp)
target_include_directories(vitpar_emulation PRIVATE .)
target_include_directories(vitpar_emulation SYSTEM BEFORE PRIVATE emulation/cuda)
target_link_libraries(vitpar_emulation PRIVATE vitpar_options vitpar::torch)
target_compile_options(vitpar_emulation PRIVATE -O1 -U_FORTIFY_SOURCE -Wno-unknown-pragmas
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_link_libraries(vitpar_tests PRIVATE vitpar_emulation)

# Tests compile faster if they inline less.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(vitpar_test_options INTERFACE -fno-inline-functions-called-once)
endif()
set(settings PRECOMPILED USES vitpar_test_options)
vitpar_add_folder(vitpar_tests support GLOB support/*.cpp ${settings})

file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cpp)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders support)
set(untagged "")
foreach(folder IN LISTS folders)
  vitpar_add_folder(vitpar_tests ${folder} GLOB ${folder}/*_test.cpp ${settings})
  set(shards 1)
  if(folder MATCHES "^(train|checkpoint|pipeline)$")
    set(shards 4)  # so that ctest can run the long suites side by side too
  endif()
  foreach(shard RANGE 1 ${shards})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${folder}.${shard} COMMAND vitpar_tests "[${folder}]" --order decl
      --shard-count ${shards} --shard-index ${index})
    if(folder MATCHES "^(train|checkpoint|pipeline|sweep|layouts|library|zero)$")
      set_tests_properties(${folder}.${shard} PROPERTIES COST 100)  # the long ones start first
    endif()
  endforeach()
  string(APPEND untagged "~[${folder}]")
endforeach()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # a false alarm in the destructor of LibTorch's Future
  target_compile_options(vitpar_tests_dist PRIVATE -Wno-maybe-uninitialized)
endif()
add_test(NAME untagged COMMAND vitpar_tests --allow-running-no-tests "${untagged}")

foreach(example IN LISTS VITPAR_EXAMPLES)
  string(REPLACE vitpar_examples_ example. name ${example})
  foreach(ranks 2 4)
    add_test(NAME ${name}.${ranks}
      COMMAND "${PROJECT_BINARY_DIR}/bin/vitpar" launch --nproc ${ranks} $<TARGET_FILE:${example}>)
  endforeach()
endforeach()

# The manual's blocks of C++, compiled. The tutorial is a whole project, which test/package builds.
file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
list(FILTER pages EXCLUDE REGEX "/tutorial.md$")
set(extract "${PROJECT_SOURCE_DIR}/scripts/doc_code.sh")
add_custom_command(OUTPUT doc_code.cpp DEPENDS ${pages} "${extract}"
  COMMAND "${extract}" --functions doc_code.cpp ${pages} VERBATIM)
add_library(vitpar_doc_code OBJECT doc_code.cpp)
target_link_libraries(vitpar_doc_code PRIVATE vitpar_options vitpar_test_options)
vitpar_use_precompiled_torch(vitpar_doc_code)

vitpar_add_programs(interop FROM test/interop TO test ON_DEMAND PRECOMPILED)
foreach(program IN LISTS VITPAR_INTEROP)
  target_link_libraries(${program} PRIVATE vitpar_tests_support vitpar_test_options)
endforeach()

# Each public header as a translation unit of its own. `make lint` has clang-tidy compile these;
# building vitpar_headers does the same with the build's compiler.
set(include_dir "${PROJECT_SOURCE_DIR}/include")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${include_dir}" "${include_dir}/*.h")
add_library(vitpar_headers OBJECT EXCLUDE_FROM_ALL)
target_link_libraries(vitpar_headers PRIVATE vitpar_options vitpar::torch)
target_compile_options(vitpar_headers PRIVATE ${VITPAR_PRECOMPILED_LEVEL})  # as the lint precompiles
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT headers/${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(vitpar_headers PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/headers/${header}.cpp")
endforeach()
