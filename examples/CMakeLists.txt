set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(minimal minimal.c)
target_link_libraries(minimal PRIVATE portfire::portfire)

add_executable(digits digits/digits.c)
target_link_libraries(digits PRIVATE portfire::portfire)

add_library(plain_c MODULE plugin/plain_c.c)
target_include_directories(plain_c PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(plain_c PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(plain_c PROPERTIES PREFIX "")

add_library(kernels MODULE operator/kernels.c)
target_include_directories(kernels PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(kernels PROPERTIES PREFIX "")

add_executable(generate generate/generate.c)
target_link_libraries(generate PRIVATE portfire::portfire)
