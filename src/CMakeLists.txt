require_library(XXHASH libxxhash libxxhash-dev)
require_library(DEFLATE libdeflate libdeflate-dev)
require_header(OPENCL_HEADERS CL/cl.h opencl-c-headers)
stop_if_packages_are_missing()

# The C files of the folders, and of those inside them.
function(sources_of result)
  list(TRANSFORM ARGN APPEND "/*.c")
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

sources_of(runtime_sources base kernel plan runtime pfx inspect/plan api/runtime
           backends/common backends/hip backends/opencl)
sources_of(compiler_sources ir ops frontend passes codegen compiler inspect/graph aot conform
           api/compiler)
add_library(runtime_objects OBJECT ${runtime_sources} backends/builtin.c)
add_library(compiler_objects OBJECT ${compiler_sources})
foreach(objects runtime_objects compiler_objects)
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/include .)
  target_compile_definitions(${objects} PRIVATE PORTFIRE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${objects} PRIVATE PkgConfig::XXHASH PkgConfig::DEFLATE OPENCL_HEADERS)
endforeach()
# These do arithmetic on whole weights, and -O2 leaves loops of unknown length without vectors.
set_property(SOURCE passes/evaluate.c codegen/cpu/winograd_plan.c APPEND PROPERTY COMPILE_OPTIONS
             -ftree-vectorize)
set(all_objects $<TARGET_OBJECTS:runtime_objects> $<TARGET_OBJECTS:compiler_objects>)

# Everything, with the internal headers in reach: for the public library and the unit tests.
add_library(portfire_internal STATIC ${all_objects})
target_include_directories(portfire_internal PUBLIC ${PROJECT_SOURCE_DIR}/include .)
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE api/runtime/communicator.c APPEND PROPERTY COMPILE_DEFINITIONS
             PORTFIRE_LIBRARY_FOLDER="${bin_to_lib}")
target_link_libraries(portfire_internal PUBLIC PkgConfig::XXHASH PkgConfig::DEFLATE
                      OPENCL_HEADERS ${CMAKE_DL_LIBS} m pthread)

# The library for embedders, which exports the pf_ functions alone.
add_library(portfire_library SHARED ${all_objects})
set_target_properties(portfire_library PROPERTIES OUTPUT_NAME portfire
                      VERSION ${PROJECT_VERSION} SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(portfire_library
                           INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(portfire_library PRIVATE portfire_internal)
add_library(portfire::portfire ALIAS portfire_library)

# The same without the compiler, for programs that only run .pfx files.
add_library(portfire_runtime SHARED api/runtime_only/no_compiler.c
            $<TARGET_OBJECTS:runtime_objects>)
set_target_properties(portfire_runtime PROPERTIES OUTPUT_NAME portfire-runtime
                      VERSION ${PROJECT_VERSION} SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(portfire_runtime PRIVATE .
                           PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(portfire_runtime PRIVATE PkgConfig::XXHASH ${CMAKE_DL_LIBS} m pthread)
# It has no use for the functions that only the compiler calls.
target_compile_options(runtime_objects PRIVATE -ffunction-sections -fdata-sections)
target_link_options(portfire_runtime PRIVATE LINKER:--gc-sections)
if(NOT PORTFIRE_SANITIZE) # whose own library Clang leaves to the program
  target_link_options(portfire_runtime PRIVATE LINKER:--no-undefined)
endif()
add_dependencies(portfire_runtime portfire_internal)
add_library(portfire::runtime ALIAS portfire_runtime)

# Compilers that can kill the process that calls them, or use one core of it, run in this program.
sources_of(rtc_sources backends/rtc)
add_executable(portfire-rtc ${rtc_sources})
add_library(runtime_archive STATIC $<TARGET_OBJECTS:runtime_objects>)
target_include_directories(portfire-rtc PRIVATE ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(portfire-rtc PRIVATE runtime_archive PkgConfig::XXHASH OPENCL_HEADERS
                      ${CMAKE_DL_LIBS} m pthread)
add_dependencies(portfire_internal portfire-rtc)

# The command sees the public headers alone.
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER command_sources EXCLUDE REGEX "/main[.]c$")
add_library(commands OBJECT ${command_sources})
target_include_directories(commands PUBLIC ${PROJECT_SOURCE_DIR}/include cli)
target_link_libraries(commands PUBLIC $<LINK_ONLY:portfire_internal>)
add_executable(portfire cli/main.c)
target_link_libraries(portfire PRIVATE commands)

# Prints the man page and shell completion from the command's tables. It is not installed.
add_executable(portfire-manual cli/manual/main.c cli/manual/man.c cli/manual/shells.c)
target_link_libraries(portfire-manual PRIVATE commands)

add_subdirectory(mpi)
