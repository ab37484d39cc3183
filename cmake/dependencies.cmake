# Finds what the library needs. Nothing is downloaded here: ./dev does that, into .deps/.

set(WEIR_DEPS_DIR ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Where ./dev puts what it fetches")
set(WEIR_DEPS_HINT "Run ./dev demo, which fetches it without root, or install")

if(EXISTS ${WEIR_DEPS_DIR}/usr)
  list(APPEND CMAKE_PREFIX_PATH ${WEIR_DEPS_DIR}/usr)
  # Every program and library sits one folder below the build root.
  file(RELATIVE_PATH weir_deps_lib ${PROJECT_BINARY_DIR}/lib
       ${WEIR_DEPS_DIR}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
  list(APPEND CMAKE_BUILD_RPATH "$ORIGIN/${weir_deps_lib}")
  # Abseil's libraries need one another. RPATH covers such indirect needs, and RUNPATH does not.
  add_link_options(LINKER:--disable-new-dtags)
endif()

find_package(Threads REQUIRED)

find_path(WEIR_CUDA_INCLUDE_DIR cudaTypedefs.h
          HINTS ${WEIR_DEPS_DIR}/cuda/nvidia/cu13 ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES include
          DOC "The folder that holds cuda.h and cudaTypedefs.h")
if(NOT WEIR_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h was not found. ${WEIR_DEPS_HINT} the CUDA 13 toolkit and set CUDA_HOME.")
endif()
file(STRINGS ${WEIR_CUDA_INCLUDE_DIR}/cuda.h weir_cuda_version REGEX "^#define CUDA_VERSION [0-9]+")
string(REGEX MATCH "[0-9]+" weir_cuda_version "${weir_cuda_version}")
if(weir_cuda_version LESS 13000)
  set(weir_old_headers ${WEIR_CUDA_INCLUDE_DIR})
  unset(WEIR_CUDA_INCLUDE_DIR CACHE)
  message(FATAL_ERROR "${weir_old_headers}/cuda.h is older than CUDA 13.0. "
                      "${WEIR_DEPS_HINT} the CUDA 13 toolkit and set CUDA_HOME.")
endif()
add_library(weir_cuda_headers INTERFACE)
target_include_directories(weir_cuda_headers SYSTEM INTERFACE ${WEIR_CUDA_INCLUDE_DIR})

find_package(absl CONFIG QUIET)
if(NOT absl_FOUND)
  message(FATAL_ERROR "Abseil was not found. ${WEIR_DEPS_HINT} it (Debian: libabsl-dev).")
endif()
