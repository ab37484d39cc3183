# The package in build/python, on the simulated driver. check_wheel.sh tests a wheel, with no driver.
if(NOT TARGET weir_python)
  return()
endif()
get_directory_property(python DIRECTORY ${PROJECT_SOURCE_DIR}/python DEFINITION Python_EXECUTABLE)
set(path PYTHONPATH=${PROJECT_BINARY_DIR}/python:${WEIR_DEPS_DIR}/python-tools)
execute_process(COMMAND ${CMAKE_COMMAND} -E env ${path} ${python} -c "import numpy, pytest"
                RESULT_VARIABLE missing OUTPUT_QUIET ERROR_QUIET)
if(missing)
  message(STATUS "weir: skipping the Python tests, as pytest or NumPy is missing. ./dev test fetches them.")
  return()
endif()
add_test(NAME Python COMMAND ${python} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(Python PROPERTIES TIMEOUT 600 ENVIRONMENT "${path};${WEIR_SIM_ENVIRONMENT}")
