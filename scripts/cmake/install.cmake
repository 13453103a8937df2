include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/crosswave)
install(TARGETS crosswave EXPORT crosswave)
install(DIRECTORY include/crosswave TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

# The library has no public dependencies, so the exported target is the whole package.
install(EXPORT crosswave NAMESPACE crosswave:: FILE crosswave-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(crosswave-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/crosswave-config-version.cmake DESTINATION ${package_folder})

# Relative to the file itself, so that it holds for any --prefix.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(scripts/cmake/crosswave.pc.in crosswave.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/crosswave.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
