find_package(benchmark CONFIG QUIET)
find_library(WEIR_CUDART libcudart_static.a HINTS ${WEIR_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
if(NOT benchmark_FOUND OR NOT WEIR_CUDART)
  message(STATUS "weir: skipping the benchmarks, as Google Benchmark or the CUDA runtime is missing. "
                 "./dev bench fetches them.")
  return()
endif()

# Each allocator is one file that enters itself in the comparison.
add_executable(weir_bench graphs.cpp histogram.cpp kernel.cpp main.cpp pinned.cpp race.cpp sharing.cpp
               table.cpp workloads.cpp
               allocators/weir.cpp allocators/cuda_async.cpp allocators/floor.cpp)
target_include_directories(weir_bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weir_bench PRIVATE weir weir_log weir_cuda_headers benchmark::benchmark
                      ${WEIR_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
set_target_properties(weir_bench PROPERTIES OUTPUT_NAME weir-bench)

# RMM's own CMake package wants a whole toolkit, so its wheel is used directly.
set(rmm ${WEIR_DEPS_DIR}/rmm/librmm)
set(logger ${WEIR_DEPS_DIR}/rmm/rapids_logger)
if(EXISTS ${rmm}/lib64/librmm.so)
  target_sources(weir_bench PRIVATE allocators/rmm.cpp)
  target_include_directories(weir_bench SYSTEM BEFORE PRIVATE
                             ${rmm}/include ${rmm}/include/rapids ${logger}/include)
  target_compile_definitions(weir_bench PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
  target_link_libraries(weir_bench PRIVATE ${rmm}/lib64/librmm.so
                        # librmm.so cannot find this by itself.
                        -Wl,--no-as-needed ${logger}/lib64/librapids_logger.so -Wl,--as-needed)
else()
  message(STATUS "weir: the benchmarks leave out RMM. ./dev bench fetches it.")
endif()

# PyTorch is too large to fetch for this, so it takes part where it is installed with CUDA.
execute_process(
  COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(WEIR_TORCH_DIR lib/libc10_cuda.so HINTS ${torch_hint} NO_DEFAULT_PATH)
if(WEIR_TORCH_DIR)
  target_sources(weir_bench PRIVATE allocators/pytorch.cpp)
  target_include_directories(weir_bench SYSTEM PRIVATE ${WEIR_TORCH_DIR}/include)
  target_link_libraries(weir_bench PRIVATE ${WEIR_TORCH_DIR}/lib/libc10_cuda.so
                        ${WEIR_TORCH_DIR}/lib/libc10.so)
else()
  message(STATUS "weir: the benchmarks leave out PyTorch. Install it, or set WEIR_TORCH_DIR.")
endif()

# It is slow to compile, so only ./dev bench builds it.
include(${PROJECT_SOURCE_DIR}/cmake/nvcc.cmake)
if(WEIR_NVCC AND EXISTS ${rmm}/lib64/librmm.so)
  weir_nvcc_program(weir_bench_sort sort.cu RMM rmm FLAGS -O2 -DNDEBUG)
endif()
if(WEIR_NVCC)
  weir_nvcc_program(weir_bench_preload preload/sort.cu FLAGS -O2 -DNDEBUG)
endif()

add_test(NAME Bench.SaysThatItNeedsAGpu COMMAND weir_bench)
set_tests_properties(Bench.SaysThatItNeedsAGpu PROPERTIES
                     ENVIRONMENT CUDA_VISIBLE_DEVICES=-1 PASS_REGULAR_EXPRESSION "no GPU was found")
