require_library(CHECK check check)
require_header(CLBLAST_HEADER clblast_c.h libclblast-dev)
stop_if_packages_are_missing()

# Each unit/FOLDER/test_NAME.c is one program, linked with the other .c files of its folder.
add_library(unit_support STATIC unit/support.c)
target_include_directories(unit_support PUBLIC unit)
target_link_libraries(unit_support PUBLIC portfire_internal PkgConfig::CHECK)

file(GLOB programs CONFIGURE_DEPENDS unit/*/test_*.c)
foreach(source ${programs})
  get_filename_component(folder ${source} DIRECTORY)
  get_filename_component(room ${folder} NAME)
  get_filename_component(name ${source} NAME_WE)
  string(REPLACE "test_" "${room}_" name ${name})
  file(GLOB helpers CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  add_executable(${name} ${source} ${helpers})
  target_link_libraries(${name} PRIVATE unit_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS unit)
endforeach()

foreach(name other_cpu small_gpu)
  add_library(${name} MODULE plugins/${name}.c)
  target_link_libraries(${name} PRIVATE portfire_internal)
  set_target_properties(${name} PROPERTIES PREFIX "")
endforeach()

add_subdirectory(hip_stand_in)
add_dependencies(backends_hip_run hip_stand_in)
target_compile_definitions(backends_hip_run PRIVATE STAND_IN_ROCM="${CMAKE_CURRENT_BINARY_DIR}/rocm")

# For test_conform.py
add_library(faulty MODULE plugins/faulty.c)
target_include_directories(faulty PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faulty PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faulty PROPERTIES PREFIX "")

# The examples must read the pictures as the data set labels them.
add_test(NAME example_minimal COMMAND minimal digits.pt2)
add_test(NAME example_digits COMMAND digits digits.pt2 pictures.safetensors)
set_tests_properties(example_minimal PROPERTIES PASS_REGULAR_EXPRESSION "This is a 7")
set_tests_properties(example_digits PROPERTIES PASS_REGULAR_EXPRESSION
                     "reads 6.*reads 5.*reads 5.*reads 7.*reads 9.*reads 9.*reads 8.*reads 4")
# A pattern replaces the exit status, through which a sanitizer would otherwise fail the test.
set_tests_properties(example_minimal example_digits PROPERTIES LABELS example
                     FAIL_REGULAR_EXPRESSION "Sanitizer;runtime error"
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/examples/digits)

get_directory_property(tests TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT
             PORTFIRE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache
             LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp:print_suppressions=0)
