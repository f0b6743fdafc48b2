# The CMakeLists.txt of a project that uses an installed Portfire.
cmake_minimum_required(VERSION 3.18)
project(consumer C)
find_package(portfire 0.1 REQUIRED)

foreach(library portfire portfire_static runtime runtime_static)
  add_executable(${library} minimal.c)
  target_link_libraries(${library} PRIVATE portfire::${library})
endforeach()
