include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# Sets `system_libraries` to what the target links, as plain names for -l.
function(find_system_libraries target)
  get_target_property(links ${target} LINK_LIBRARIES)
  set(found "")
  foreach(link ${links})
    if(link MATCHES "^PkgConfig::(.*)")
      list(APPEND found ${${CMAKE_MATCH_1}_LIBRARIES})
    elseif(link STREQUAL portfire_internal)
      find_system_libraries(${link})
      list(APPEND found ${system_libraries})
    elseif(NOT TARGET ${link})
      list(APPEND found ${link})
    endif()
  endforeach()
  set(system_libraries ${found} PARENT_SCOPE)
endfunction()

# The shared library's objects become one, in which all but the pf_ functions are local. Otherwise
# names such as fail() and arena_new() would clash with those of the program that links it.
function(add_static_twin static shared name)
  get_target_property(objects ${shared} SOURCES)
  list(FILTER objects INCLUDE REGEX TARGET_OBJECTS)
  list(APPEND objects $<TARGET_OBJECTS:${shared}>)
  set(merged ${PROJECT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${merged} DEPENDS ${shared}
                     COMMAND ${CMAKE_C_COMPILER} -r -nostdlib ${objects} -o ${merged}
                     COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
                     COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${static} STATIC ${merged})
  set_target_properties(${static} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

# For find_package the library is portfire::EXPORT and portfire::EXPORT_static.
function(install_library shared export description)
  get_target_property(name ${shared} OUTPUT_NAME)
  find_system_libraries(${shared})
  add_static_twin(${export}_static ${shared} ${name})
  target_link_libraries(${export}_static INTERFACE ${system_libraries})
  set_target_properties(${shared} PROPERTIES EXPORT_NAME ${export})
  install(TARGETS ${shared} ${export}_static EXPORT portfire
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

  # Paths are relative to the file, since `cmake --install --prefix` can still move them.
  file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN system_libraries " -l" private_flags)
  configure_file(cmake/portfire.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install_library(portfire_library portfire "Compiles and runs programs saved by torch.export")
install_library(portfire_runtime runtime "Runs programs that Portfire compiled ahead of time")
if(TARGET portfire-mpi)
  # Whatever lies in the linker's folder must have a name for it.
  target_link_options(portfire-mpi PRIVATE LINKER:-soname,libportfire-mpi.so)
  install(TARGETS portfire-mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT mpi)
endif()
install(TARGETS portfire portfire-rtc)
install(DIRECTORY include/portfire TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(FILES tools/record_values.py DESTINATION ${CMAKE_INSTALL_DATADIR}/portfire/tools)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/portfire)
install(EXPORT portfire NAMESPACE portfire:: FILE portfireConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(portfireConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/portfireConfigVersion.cmake DESTINATION ${package_folder})

include(cmake/manual.cmake)
include(cmake/package.cmake)
