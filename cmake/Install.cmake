# The rules of `cmake --install`, and the package that find_package(vitpar) reads.

include(CMakePackageConfigHelpers)

set(libraries vitpar)
set(skipped_headers "")
if(VITPAR_BUILD_TRAIN)
  list(APPEND libraries vitpar_train)
else()
  set(skipped_headers REGEX 
    "/vitpar/(data|config|translate|huggingface|log|process|estimate|train|tasks|selftest|commands)(\\.h)?$"
    EXCLUDE)
endif()

# Installed programs find LibTorch where the build found it, with no environment activated. The
# build tree has the same search path; else CMake would pad its own with entries that mean ".".
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(${libraries} ${VITPAR_PROGRAMS} PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/${bin_to_lib};$ORIGIN/../lib;${VITPAR_TORCH_LIBRARY_DIRS}"
  INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS ${libraries} EXPORT vitparTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${VITPAR_PROGRAMS})
install(DIRECTORY include/vitpar TYPE INCLUDE ${skipped_headers})
install(FILES LICENSE TYPE DOC)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/vitpar)
configure_file(cmake/vitparConfig.cmake.in vitparConfig.cmake @ONLY)
write_basic_package_version_file(vitparConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT vitparTargets NAMESPACE vitpar:: DESTINATION ${package_dir})
install(FILES cmake/VitparTorch.cmake "${PROJECT_BINARY_DIR}/vitparConfig.cmake"
  "${PROJECT_BINARY_DIR}/vitparConfigVersion.cmake" DESTINATION ${package_dir})
