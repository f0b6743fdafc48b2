# For test_tuning.py
add_library(rigged MODULE rigged.c)
target_link_libraries(rigged PRIVATE interpreter)
set_target_properties(rigged PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
