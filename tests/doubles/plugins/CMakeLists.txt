# Backend plugins that the end-to-end tests load, each as build/tests/NAME.so.
foreach(name empty_icd faulty linked other_cpu rigged small_gpu takes_ir)
  add_library(${name} MODULE ${name}.c)
  set_target_properties(${name} PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
foreach(name linked other_cpu small_gpu takes_ir)
  target_link_libraries(${name} PRIVATE portfire_internal)
endforeach()
target_link_libraries(rigged PRIVATE interpreter)
target_include_directories(faulty PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faulty PRIVATE ${CMAKE_DL_LIBS})
