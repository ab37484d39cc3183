find_program(WEIR_NVCC nvcc HINTS ${WEIR_CUDA_INCLUDE_DIR}/../bin)
if(NOT WEIR_NVCC OR WEIR_SANITIZE)
  message(STATUS "weir: skipping the examples, which need nvcc and a build without sanitizers.")
  return()
endif()

# nvcc is called directly, since CMake before 3.25.2 cannot ask it for C++20. Each example checks
# its own result, and exits with 77 without a GPU.
foreach(name capture)
  set(program ${PROJECT_BINARY_DIR}/bin/example-${name})
  add_custom_command(OUTPUT ${program}
    COMMAND ${WEIR_NVCC} -std=c++20 -I${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu
            -L$<TARGET_FILE_DIR:weir> -lweir -Xlinker -rpath,$ORIGIN/../lib
            -Xlinker --allow-shlib-undefined -o ${program}
    DEPENDS ${name}.cu weir
    VERBATIM)
  add_custom_target(example_${name} ALL DEPENDS ${program})
  add_test(NAME Example.${name} COMMAND ${program})
  set_tests_properties(Example.${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
