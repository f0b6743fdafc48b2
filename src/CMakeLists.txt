find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson libxxhash zlib)

set(folders base ir frontend passes plan codegen runtime backends api)
list(TRANSFORM folders APPEND "/*.c")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})

# Everything, with the internal headers in reach: for the public library and the unit tests.
add_library(portfire_internal STATIC ${sources})
target_include_directories(portfire_internal PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_compile_definitions(portfire_internal PRIVATE PORTFIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(portfire_internal PUBLIC PkgConfig::LIBRARIES ${CMAKE_DL_LIBS} m)
