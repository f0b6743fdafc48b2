include(GNUInstallDirs)

install(TARGETS portfire portfire-rtc portfire_library)
install(DIRECTORY include/portfire TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

# Paths are relative to the file, since `cmake --install --prefix` can still move them.
file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/portfire.pc.in portfire.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/portfire.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
