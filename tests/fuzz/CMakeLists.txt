add_library(fuzz_targets STATIC bundle.c exercise.c sketch.c targets.c)
target_include_directories(fuzz_targets PUBLIC . ../doubles/interpreter)
target_link_libraries(fuzz_targets PUBLIC portfire_internal)

# Only `run` has the compiler and the flags to link it.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.c)
target_link_libraries(fuzzer PRIVATE interpreter fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

add_executable(seeds EXCLUDE_FROM_ALL seeds.c)
target_link_libraries(seeds PRIVATE portfire_internal)
