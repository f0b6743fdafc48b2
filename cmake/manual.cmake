# The man page and shell completion. A program of this build prints them, so a cross build
# has none.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

set(man_template ${PROJECT_SOURCE_DIR}/src/cli/manual/portfire.1.in)
set(manual_files "")
macro(add_manual format name destination)
  set(output ${PROJECT_BINARY_DIR}/manual/${name})
  add_custom_command(OUTPUT ${output} DEPENDS portfire-manual ${man_template} VERBATIM
                     COMMAND portfire-manual ${format} < ${man_template} > ${output})
  list(APPEND manual_files ${output})
  install(FILES ${output} DESTINATION ${destination})
endmacro()

file(CONFIGURE OUTPUT manual/portfire-rtc.1 CONTENT ".so man1/portfire.1\n")
install(FILES ${PROJECT_BINARY_DIR}/manual/portfire-rtc.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
add_manual(man portfire.1 ${CMAKE_INSTALL_MANDIR}/man1)
add_manual(bash portfire ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
add_manual(zsh _portfire ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
add_manual(fish portfire.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
add_custom_target(manual ALL DEPENDS ${manual_files})
