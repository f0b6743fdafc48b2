# What a Python wheel holds beside the package's modules, all in one folder: the library looks for
# portfire-rtc in its own, and everything finds the libraries that it links to there.
set(native portfire/native)
set_target_properties(portfire portfire-rtc portfire_library PROPERTIES INSTALL_RPATH "$ORIGIN")
# A wheel has no links, so the library has one name.
set_property(TARGET portfire_library PROPERTY VERSION)
set_property(TARGET portfire_library PROPERTY SOVERSION)
set_property(TARGET portfire_library PROPERTY EXPORT_NAME portfire)
install(TARGETS portfire portfire-rtc DESTINATION ${native})
install(TARGETS portfire_library EXPORT portfire DESTINATION ${native}
        INCLUDES DESTINATION ${native}/include)

# Every Linux has the C library, but not these. Their licences ask that a notice goes with them.
foreach(library xxhash deflate)
  string(TOUPPER ${library} module)
  set(linked ${pkgcfg_lib_${module}_${library}})
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${linked} OUTPUT_VARIABLE headers
                  COMMAND_ERROR_IS_FATAL ANY)
  if(headers MATCHES "SONAME +([^\n]+)") # else it is static
    file(REAL_PATH ${linked} contents)
    install(PROGRAMS ${contents} DESTINATION ${native} RENAME ${CMAKE_MATCH_1})
  endif()
  file(GLOB notices /usr/share/doc/lib${library}-dev/copyright /usr/share/licenses/*${library}*/*)
  install(FILES ${notices} DESTINATION ${native}/licenses/${library})
endforeach()

include(CMakePackageConfigHelpers)
install(DIRECTORY include/portfire DESTINATION ${native}/include)
install(EXPORT portfire NAMESPACE portfire:: FILE portfireConfig.cmake DESTINATION ${native}/cmake)
write_basic_package_version_file(portfireConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/portfireConfigVersion.cmake DESTINATION ${native}/cmake)
