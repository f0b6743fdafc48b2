# CPack runs this on each package's staged files, to put them as Debian's policy wants them.

function(compress)
  execute_process(COMMAND gzip --best --no-name --force ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

foreach(component ${CPACK_COMPONENTS_ALL})
  string(TOUPPER ${component} key)
  set(package ${CPACK_DEBIAN_${key}_PACKAGE_NAME})
  set(share ${CPACK_TEMPORARY_DIRECTORY}/${component}/usr/share)
  set(doc ${share}/doc/${package})

  file(REMOVE ${doc}/LICENSE)
  configure_file(${CPACK_RESOURCE_FILE_LICENSE} ${doc}/copyright COPYONLY NO_SOURCE_PERMISSIONS)
  string(TIMESTAMP now "%a, %d %b %Y %H:%M:%S +0000" UTC)
  file(WRITE ${doc}/changelog "${package} (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium\n\n"
                              "  * Built from the source of version ${CPACK_PACKAGE_VERSION}.\n\n"
                              " -- ${CPACK_PACKAGE_CONTACT}  ${now}\n")
  file(GLOB pages ${share}/man/man1/*.1)
  compress(${doc}/changelog ${pages})

  # Debian's zsh looks in site-functions only under /usr/local.
  if(EXISTS ${share}/zsh/site-functions)
    file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  endif()
endforeach()
