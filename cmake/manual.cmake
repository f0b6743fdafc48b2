# The man page and shell completion. They are made by running the command, so a cross build has none.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

file(GLOB manual_sources ${CMAKE_CURRENT_LIST_DIR}/manual/*)
set(manual_files "")
macro(add_manual format name destination)
  set(output ${PROJECT_BINARY_DIR}/manual/${name})
  add_custom_command(OUTPUT ${output} DEPENDS portfire ${manual_sources} VERBATIM
                     COMMAND ${CMAKE_CURRENT_LIST_DIR}/manual/generate $<TARGET_FILE:portfire>
                             ${format} ${output})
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
