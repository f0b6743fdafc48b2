require_library(XXHASH libxxhash libxxhash-dev)
require_library(DEFLATE libdeflate libdeflate-dev)
require_header(OPENCL_HEADERS CL/cl.h opencl-c-headers)
stop_if_packages_are_missing()

set(folders base ir frontend passes plan codegen runtime pfx backends conform api)
list(TRANSFORM folders APPEND "/*.c")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})

# Everything, with the internal headers in reach: for the public library and the unit tests.
add_library(portfire_internal STATIC ${sources})
target_include_directories(portfire_internal PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_compile_definitions(portfire_internal PRIVATE PORTFIRE_VERSION="${PROJECT_VERSION}")
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE api/communicator.c APPEND PROPERTY COMPILE_DEFINITIONS
             PORTFIRE_LIBRARY_FOLDER="${bin_to_lib}")
target_link_libraries(portfire_internal PUBLIC PkgConfig::XXHASH PkgConfig::DEFLATE
                      OPENCL_HEADERS ${CMAKE_DL_LIBS} m pthread)

# The library for embedders, which exports the pf_ functions alone.
add_library(portfire_library SHARED $<TARGET_OBJECTS:portfire_internal>)
set_target_properties(portfire_library PROPERTIES OUTPUT_NAME portfire
                      VERSION ${PROJECT_VERSION} SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(portfire_library
                           INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(portfire_library PRIVATE portfire_internal)
add_library(portfire::portfire ALIAS portfire_library)

# The same without the compiler, for programs that only run .pfx files.
set(runtime_api ahead ahead_views call communicator describe_program open program tensors
                view_kernels view_profile)
list(JOIN runtime_api "|" runtime_api)
set(runtime_objects "[.]dir/[./]*((base|plan|runtime|pfx|backends)/|api/(${runtime_api})[.]c)")
add_library(portfire_runtime SHARED runtime_only/no_compiler.c
            "$<FILTER:$<TARGET_OBJECTS:portfire_internal>,INCLUDE,${runtime_objects}>")
set_target_properties(portfire_runtime PROPERTIES OUTPUT_NAME portfire-runtime
                      VERSION ${PROJECT_VERSION} SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(portfire_runtime PRIVATE .
                           PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(portfire_runtime PRIVATE PkgConfig::XXHASH ${CMAKE_DL_LIBS} m pthread)
if(NOT PORTFIRE_SANITIZE) # whose own library Clang leaves to the program
  target_link_options(portfire_runtime PRIVATE LINKER:--no-undefined)
endif()
add_dependencies(portfire_runtime portfire_internal)
add_library(portfire::runtime ALIAS portfire_runtime)

# Compilers that can kill the process that calls them, or use one core of it, run in this program.
add_executable(portfire-rtc rtc/main.c rtc/hip.c rtc/opencl.c)
target_link_libraries(portfire-rtc PRIVATE OPENCL_HEADERS ${CMAKE_DL_LIBS})
add_dependencies(portfire_internal portfire-rtc)

# The command sees the public headers alone.
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(portfire ${command_sources})
target_include_directories(portfire PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(portfire PRIVATE $<LINK_ONLY:portfire_internal>)

add_subdirectory(mpi)
