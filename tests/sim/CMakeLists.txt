# The simulated driver: build/tests/sim/libcuda.so.1. It is never installed.
add_library(weir_sim SHARED
  driver/address_space.cpp driver/allocation.cpp driver/base.cpp driver/capture.cpp
  driver/clock.cpp driver/context.cpp driver/control.cpp driver/device.cpp driver/entry.cpp
  driver/errors.cpp driver/event.cpp driver/graph.cpp driver/graph_exec.cpp
  driver/graph_memory.cpp driver/history.cpp driver/host_order.cpp driver/machine.cpp
  driver/managed.cpp driver/other_contexts.cpp
  driver/pointer.cpp driver/pool.cpp driver/pool_allocation.cpp
  driver/scheduler.cpp driver/sharing.cpp driver/storage.cpp driver/stream.cpp driver/thread.cpp
  driver/transfer.cpp driver/user_object.cpp driver/virtual_memory.cpp)
target_include_directories(weir_sim PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weir_sim PRIVATE weir_cuda_headers Threads::Threads)
target_compile_options(weir_sim PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# It hides from ThreadSanitizer, and AddressSanitizer checks its fills and copies in the C library.
weir_sanitize(weir_sim)
# Under --preload, programs such as env load it too, and a sanitizer's runtime would crash them.
target_link_options(weir_sim PRIVATE $<$<BOOL:${WEIR_SANITIZE}>:-fno-sanitize=all>)
# It has a thread and exit handlers, so it must stay loaded.
target_link_options(weir_sim PRIVATE
  LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver/exports.map)
set_target_properties(weir_sim PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  UNITY_BUILD ${WEIR_UNITY}
  UNITY_BUILD_BATCH_SIZE 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/sim
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

# Pass this to weir_add_test as its ENVIRONMENT to run on the simulated driver.
set(WEIR_SIM_ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/sim CACHE INTERNAL "")
if(WEIR_FUZZ)
  return()
endif()

# Suites named Driver* also pass on a GPU. Those named Sim* skip there.
weir_add_test(sim_test
  SOURCES capture_test.cpp control_test.cpp host_order_test.cpp memory_test.cpp stream_test.cpp
          violation_test.cpp
  LIBRARIES weir_test_support
  ENVIRONMENT ${WEIR_SIM_ENVIRONMENT})
