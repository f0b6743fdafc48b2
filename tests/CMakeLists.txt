require_library(CHECK check check)
require_header(CLBLAST_HEADER clblast_c.h libclblast-dev)
stop_if_packages_are_missing()

# Each unit/FOLDER/test_NAME.c is one program, linked with the other .c files of its folder.
add_library(unit_support STATIC unit/support.c)
target_include_directories(unit_support PUBLIC unit)
target_link_libraries(unit_support PUBLIC portfire_internal PkgConfig::CHECK)

# All that the build for ThreadSanitizer makes.
add_custom_target(thread_tests)
set(discovery "include(\"${CMAKE_CURRENT_SOURCE_DIR}/discover.cmake\")\n")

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

  set(labels unit)
  if("_${name}_" MATCHES "_(collectives|distributed)_")
    list(APPEND labels distributed)
  elseif("_${name}_" MATCHES "_(hip|rocm)_")
    list(APPEND labels rocm)
  endif()
  if("_${name}_" MATCHES "_threads_")
    list(APPEND labels threads)
    add_dependencies(thread_tests ${name})
  endif()
  string(APPEND discovery "discover(${name} \"$<TARGET_FILE:${name}>\" ${labels})\n")
endforeach()
file(GENERATE OUTPUT unit_tests.cmake
     CONTENT "set(build \"${CMAKE_CURRENT_BINARY_DIR}\")\n${discovery}")
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/unit_tests.cmake)

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt doubles/*/CMakeLists.txt unit/*/CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

foreach(name backends_hip_run backends_hip_start api_hip_dlpack)
  add_dependencies(${name} hip_simulator)
  target_compile_definitions(${name} PRIVATE SIMULATOR_ROCM="${CMAKE_CURRENT_BINARY_DIR}/rocm"
                             SIMULATOR_CUDA="${CMAKE_CURRENT_BINARY_DIR}/cuda")
endforeach()

# The examples must read the pictures as the data set labels them.
add_test(NAME example_minimal COMMAND minimal digits.pt2)
add_test(NAME example_digits COMMAND digits digits.pt2 pictures.safetensors)
set_tests_properties(example_minimal PROPERTIES PASS_REGULAR_EXPRESSION "This is a 7")
set_tests_properties(example_digits PROPERTIES PASS_REGULAR_EXPRESSION
                     "reads 6.*reads 5.*reads 5.*reads 7.*reads 9.*reads 9.*reads 8.*reads 4")
# A pattern replaces the exit status, through which a sanitizer would otherwise fail the test.
set_tests_properties(example_minimal example_digits PROPERTIES LABELS "example;sanitize"
                     FAIL_REGULAR_EXPRESSION "Sanitizer;runtime error"
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/examples/digits)

add_test(NAME workflows COMMAND ${PROJECT_SOURCE_DIR}/ci/check-workflows)
set_tests_properties(workflows PROPERTIES SKIP_RETURN_CODE 77)
