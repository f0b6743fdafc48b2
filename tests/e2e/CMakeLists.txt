# For distributed/test_distributed.py
if(TARGET portfire-mpi)
  pkg_check_modules(HOST_MPI REQUIRED IMPORTED_TARGET ompi-c)
  add_executable(host distributed/host.c)
  target_link_libraries(host PRIVATE portfire::portfire PkgConfig::HOST_MPI)
  set_target_properties(host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

# For formats/test_pfx.py: the smallest example as it is, linked with the runtime-only library.
add_executable(minimal_runtime ${PROJECT_SOURCE_DIR}/examples/minimal.c)
target_link_libraries(minimal_runtime PRIVATE portfire::runtime)
set_target_properties(minimal_runtime PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
