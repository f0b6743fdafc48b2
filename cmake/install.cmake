include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

set(private_libraries ${XXHASH_LIBRARIES} ${ZLIB_LIBRARIES} ${CMAKE_DL_LIBS} m pthread)

# The objects become one, in which all but the pf_ functions are local. Otherwise names such as
# fail() and arena_new() would clash with those of the program that links the library.
function(add_static_library target name objects)
  set(merged ${PROJECT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${merged} DEPENDS ${objects} $<TARGET_OBJECTS:${objects}>
                     COMMAND ${CMAKE_C_COMPILER} -r -nostdlib $<TARGET_OBJECTS:${objects}>
                             -o ${merged}
                     COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
                     COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${target} STATIC ${merged})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_link_libraries(${target} INTERFACE ${private_libraries})
endfunction()

# Paths are relative to the file, since `cmake --install --prefix` can still move them.
function(install_pkgconfig name description)
  file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN private_libraries " -l" private_flags)
  configure_file(cmake/portfire.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# Installs libNAME, shared and static, as portfire::EXPORT and portfire::EXPORT_static.
function(install_library shared objects name export description)
  add_static_library(${export}_static ${name} ${objects})
  set_target_properties(${shared} PROPERTIES EXPORT_NAME ${export})
  install(TARGETS ${shared} ${export}_static EXPORT portfire
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install_pkgconfig(${name} ${description})
endfunction()

install_library(portfire_library portfire_internal portfire portfire
                "Compiles and runs programs saved by torch.export")
install(TARGETS portfire portfire-rtc)
install(DIRECTORY include/portfire TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/portfire)
install(EXPORT portfire NAMESPACE portfire:: FILE portfireConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(portfireConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/portfireConfigVersion.cmake DESTINATION ${package_folder})

include(cmake/manual.cmake)
include(cmake/package.cmake)
