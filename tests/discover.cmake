# CTest reads this when it starts, with `build` set to the folder of the built tests.

cmake_policy(VERSION 3.21)
set(tests ${CMAKE_CURRENT_LIST_DIR})
get_filename_component(root ${tests} DIRECTORY)

# Every test inherits these.
set(ENV{PORTFIRE_CACHE_DIR} ${build}/cache)
set(ENV{LSAN_OPTIONS} suppressions=${tests}/leaks.supp:print_suppressions=0)
# LLVM gives a thread a signal stack of its own, which AddressSanitizer would then try to unmap.
set(ENV{ASAN_OPTIONS} use_sigaltstack=0)
set(ENV{TSAN_OPTIONS} halt_on_error=1)

# discover(NAME PROGRAM LABEL...) makes each test of a Check program a test of CTest's.
function(discover name program)
  execute_process(COMMAND ${program} --list WORKING_DIRECTORY ${root} OUTPUT_VARIABLE listing
                  RESULT_VARIABLE status ERROR_QUIET)
  string(REGEX MATCHALL "[^\n]+" cases "${listing}")
  if(NOT status EQUAL 0 OR NOT cases)
    # It is not built, or cannot start, or is empty. Running it will fail, and show which.
    set(cases cannot_be_listed)
  endif()
  list(REMOVE_DUPLICATES cases)
  foreach(case ${cases})
    set(labels ${ARGN})
    if(case MATCHES "^full_")
      list(APPEND labels full)
    endif()
    add_test(${name}.${case} ${program} ${case})
    set_tests_properties(${name}.${case} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77
                         WORKING_DIRECTORY ${root})
  endforeach()
endfunction()
