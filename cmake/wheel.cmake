# Under pip, which has no ./dev before it: gets what the build would not find.

# The build requirements have CUDA's headers.
find_path(weir_cuda_wheel include/cuda.h PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES nvidia/cu13
          NO_DEFAULT_PATH NO_CACHE)
if(weir_cuda_wheel)
  set(ENV{CUDA_PATH} ${weir_cuda_wheel})
endif()

# ./dev wheel brings dependencies of its own.
if(NOT WEIR_DEPS_DIR OR WEIR_DEPS_DIR STREQUAL "${PROJECT_SOURCE_DIR}/.deps")
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/dev fetch COMMAND_ERROR_IS_FATAL ANY)
endif()
