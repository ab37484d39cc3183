weir_add_test(conformance_test
  SOURCES conformance_capture_test.cpp conformance_contents.cpp conformance_failure_test.cpp
          conformance_fixture.cpp conformance_order_test.cpp conformance_size_test.cpp
          heap_test.cpp process_test.cpp
  LIBRARIES weir_test_harness weir
  ENVIRONMENT ${WEIR_SIM_ENVIRONMENT})

add_test(NAME Conformance.HostWithNoDriver
         COMMAND conformance_test --gtest_filter=Conformance/host.*/none)
set_tests_properties(Conformance.HostWithNoDriver PROPERTIES
  ENVIRONMENT ${WEIR_NO_DRIVER_ENVIRONMENT}
  FAIL_REGULAR_EXPRESSION "SKIPPED;Running 0 tests"
  TIMEOUT 300)

weir_add_test(kinds_test SOURCES kinds_test.cpp kinds_machine_test.cpp
  LIBRARIES weir_test_harness weir ENVIRONMENT ${WEIR_SIM_ENVIRONMENT})

weir_add_test(settings_test SOURCES settings_test.cpp LIBRARIES weir_test_harness weir_objects)
