# The plugins are in headers, so they are checked only if the tests are.
weir_add_test(plugins_test SOURCES c_api_test.cpp context_test.cpp device_fence_test.cpp
              framework_test.cpp null_stream_test.cpp null_stream_per_thread.cpp SANITIZE address undefined
              LIBRARIES weir_test_harness weir ENVIRONMENT ${WEIR_SIM_ENVIRONMENT})

find_package(dlpack CONFIG QUIET)
if(dlpack_FOUND)
  target_sources(plugins_test PRIVATE containers_test.cpp)
  target_link_libraries(plugins_test PRIVATE dlpack::dlpack)
else()
  message(STATUS "weir: skipping the tests of DLPack and the allocators. ./dev test fetches DLPack.")
endif()

find_path(WEIR_CCCL_INCLUDE_DIR cuda/memory_resource NO_DEFAULT_PATH
          PATHS ${WEIR_CUDA_INCLUDE_DIR}/cccl ${WEIR_DEPS_DIR}/rmm/librmm/include/rapids)
if(WEIR_CCCL_INCLUDE_DIR)
  target_sources(plugins_test PRIVATE cuda_mr_test.cpp)
  target_include_directories(plugins_test SYSTEM PRIVATE ${WEIR_CCCL_INCLUDE_DIR})
  target_compile_definitions(plugins_test PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
else()
  message(STATUS "weir: skipping the tests of cuda::mr, as CCCL is missing.")
endif()

# It stands for a part of the program that was compiled in another way.
set_source_files_properties(null_stream_per_thread.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(TARGET weir_command)
  weir_add_test(preload_test SOURCES preload/allocation_test.cpp preload/sharing_test.cpp
                preload/wait_test.cpp LIBRARIES weir_test_harness weir ENVIRONMENT ${WEIR_SIM_ENVIRONMENT})
  add_dependencies(preload_test weir_command)
  add_test(NAME Preload.UnderTheLauncher
           COMMAND weir_command run --preload $<TARGET_FILE:preload_test> --gtest_brief=1)
  set_tests_properties(Preload.UnderTheLauncher PROPERTIES TIMEOUT 300
                       ENVIRONMENT "${WEIR_SIM_ENVIRONMENT};TSAN_OPTIONS=atexit_sleep_ms=0"
                       FAIL_REGULAR_EXPRESSION "SKIPPED")
endif()
