# As objects, so that its builtin_backends is found before the library's.
add_library(interpreter OBJECT backend.c interpret.c)
target_include_directories(interpreter PUBLIC .)
target_link_libraries(interpreter PUBLIC portfire_internal)
