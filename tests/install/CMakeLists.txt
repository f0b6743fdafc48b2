if(NOT PORTFIRE_SANITIZE)
  foreach(kind tree deb)
    add_test(NAME install_${kind}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_BINARY_DIR} ${kind})
    set_tests_properties(install_${kind} PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK install)
  endforeach()
  # CPack makes the package by the same rules, so the quick tier needs only that.
  set_tests_properties(install_tree PROPERTIES LABELS full)
endif()
