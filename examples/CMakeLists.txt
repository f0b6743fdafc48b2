set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(minimal minimal.c)
target_link_libraries(minimal PRIVATE portfire::portfire)

add_executable(digits digits/digits.c)
target_link_libraries(digits PRIVATE portfire::portfire)
