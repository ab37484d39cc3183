# Finds what the library needs. Nothing is downloaded here: ./dev does that, into .deps/.

include(${CMAKE_CURRENT_LIST_DIR}/search.cmake)
set(WEIR_DEPS_HINT "Run ./dev demo, which fetches what is missing without root, or install")

if(EXISTS ${WEIR_DEPS_DIR}/usr)
  # Every program and library sits one folder below the build root.
  file(RELATIVE_PATH weir_deps_lib ${PROJECT_BINARY_DIR}/lib
       ${WEIR_DEPS_DIR}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
  list(APPEND CMAKE_BUILD_RPATH "$ORIGIN/${weir_deps_lib}")
  # Abseil's libraries need one another. RPATH covers such indirect needs, and RUNPATH does not.
  add_link_options(LINKER:--disable-new-dtags)
endif()

find_package(Threads REQUIRED)

if(NOT EXISTS "${WEIR_CUDA_INCLUDE_DIR}/cuda.h")
  message(FATAL_ERROR "The headers of CUDA 13.0 or later were not found. "
                      "${WEIR_DEPS_HINT} the toolkit and set CUDA_HOME.")
endif()
add_library(weir_cuda_headers INTERFACE)
target_include_directories(weir_cuda_headers SYSTEM INTERFACE ${WEIR_CUDA_INCLUDE_DIR})

find_package(absl CONFIG QUIET)
if(NOT absl_FOUND)
  message(FATAL_ERROR "Abseil was not found. ${WEIR_DEPS_HINT} it (Debian: libabsl-dev).")
endif()
