# For test_pfx.py: the smallest example as it is, linked with the runtime-only library.
add_executable(minimal_runtime ${PROJECT_SOURCE_DIR}/examples/minimal.c)
target_link_libraries(minimal_runtime PRIVATE portfire::runtime)
set_target_properties(minimal_runtime PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
