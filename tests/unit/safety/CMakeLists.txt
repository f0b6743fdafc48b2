file(GLOB programs CONFIGURE_DEPENDS test_*.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  string(REPLACE "test_" "safety_" name ${name})
  target_link_libraries(${name} PRIVATE interpreter fuzz_targets)
endforeach()

add_library(sabotage OBJECT sabotage/host.c sabotage/opencl.c sabotage/arena.c)
target_link_libraries(sabotage PUBLIC portfire_internal)
set(wrapped malloc calloc posix_memalign strdup open_memstream newlocale free mmap munmap
            libdeflate_alloc_decompressor open write fdatasync linkat rename opencl_open_library)
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")
target_link_options(sabotage INTERFACE ${wrapped})
target_link_libraries(safety_faults PRIVATE sabotage)
