# A simulator for ROCm that runs HIP source on the host: ROCM_PATH=build/tests/rocm selects it.
# It is for tests alone, and is never installed.
find_program(SIMULATOR_CLANG NAMES clang++-22 clang++-21 clang++-20 clang++-19 clang++-18 clang++-17)
if(NOT SIMULATOR_CLANG)
  list(APPEND missing_packages clang-19)
  stop_if_packages_are_missing()
endif()

add_library(amdhip64 SHARED faults.c runtime.c stream.c waves.c)
add_library(hiprtc SHARED faults.c compiler.c)
target_compile_definitions(hiprtc PRIVATE CLANG="${SIMULATOR_CLANG}"
                           DEVICE_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/device.hpp")
target_link_libraries(amdhip64 PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(hiprtc PRIVATE ${CMAKE_DL_LIBS})
# The sanitizers cannot follow its switches of stack.
set_source_files_properties(waves.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
set_target_properties(amdhip64 hiprtc PROPERTIES SOVERSION 6
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/rocm/lib)
add_custom_target(hip_simulator DEPENDS amdhip64 hiprtc)
