weir_add_test(pools_test SOURCES backlog_test.cpp placement_test.cpp heap_property_test.cpp
                      handover_test.cpp
              LIBRARIES weir_test_harness weir_objects)
