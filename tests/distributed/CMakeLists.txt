# For tests/torch/test_distributed*.py
add_library(linked MODULE linked.c)
target_link_libraries(linked PRIVATE portfire_internal)
set_target_properties(linked PROPERTIES PREFIX "")

if(TARGET portfire-mpi)
  pkg_check_modules(HOST_MPI REQUIRED IMPORTED_TARGET ompi-c)
  add_executable(host host.c)
  target_link_libraries(host PRIVATE portfire::portfire PkgConfig::HOST_MPI)
  set_target_properties(host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
