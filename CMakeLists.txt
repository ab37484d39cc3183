cmake_minimum_required(VERSION 3.22)
project(weir VERSION 0.1.0 DESCRIPTION "CUDA memory resources" LANGUAGES CXX)

option(WEIR_BUILD_TOOLS "Build the weir command" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_TESTS "Build the tests, if GoogleTest is found" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_BENCH "Build the benchmarks, if Google Benchmark is found" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_PYTHON "Build the Python package, if nanobind is found" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_UNITY "Compile several files at a time, which is much quicker" ON)
option(WEIR_FUZZ "Build the libFuzzer programs in place of the tests, with Clang" OFF)
option(WEIR_WERROR "Treat compiler warnings as errors" OFF)
set(WEIR_SANITIZE "" CACHE STRING "address (which includes undefined), thread, or empty")

if(SKBUILD)
  include(cmake/wheel.cmake)
endif()
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)

add_subdirectory(src/weir)
if(WEIR_INSTALL)
  include(cmake/install.cmake)
endif()

# An ordinary Python cannot load an instrumented library.
if(WEIR_BUILD_PYTHON AND NOT WEIR_SANITIZE AND NOT WEIR_FUZZ)
  add_subdirectory(python)
endif()

if(WEIR_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(WEIR_BUILD_TESTS)
  find_package(GTest CONFIG QUIET)
  if(TARGET GTest::gmock)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(examples)
  else()
    message(STATUS "weir: skipping the tests, as GoogleTest or GoogleMock is missing. "
                   "./dev test fetches them.")
  endif()
endif()

# Timings under a sanitizer mean nothing.
if(WEIR_BUILD_BENCH AND WEIR_BUILD_TOOLS AND NOT WEIR_SANITIZE)
  add_subdirectory(bench)
endif()
