add_library(weir_test_support STATIC
  contents.cpp cuda.cpp main.cpp pinned.cpp raw.cpp scopes.cpp stall.cpp)
target_include_directories(weir_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weir_test_support
  PUBLIC weir_cuda_headers GTest::gmock
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(weir_test_support PRIVATE -O1)
set_target_properties(weir_test_support PROPERTIES UNITY_BUILD ${WEIR_UNITY})
add_dependencies(weir_test_support weir_sim)
