# For test_tuning.py
add_library(rigged MODULE rigged.c)
target_link_libraries(rigged PRIVATE portfire_internal)
set_target_properties(rigged PROPERTIES PREFIX "")
