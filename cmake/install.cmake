# Installs the command, the libraries and their headers, and what find_package(lockstep) needs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/lockstep)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

foreach(library IN LISTS lockstep_libraries)
  set_target_properties(lockstep_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS lockstep_${library} EXPORT lockstep INCLUDES DESTINATION ${header_folder})
  install(DIRECTORY ${library} DESTINATION ${header_folder} FILES_MATCHING PATTERN "*.h")
endforeach()
if(LOCKSTEP_TOOLS)
  install(TARGETS lockstep)
endif()

install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/lockstep-config.cmake.in lockstep-config.cmake @ONLY)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config.cmake ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake
  DESTINATION ${package_folder})
