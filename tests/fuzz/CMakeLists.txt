# weir_add_fuzz_target(<name> <the parser's sources, under src/weir>...)
#
# Makes <name>.cpp the test Property.<name>, or with WEIR_FUZZ the libFuzzer program fuzz-<name>.
function(weir_add_fuzz_target name)
  if(WEIR_FUZZ)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/weir/)
    add_executable(fuzz-${name} ${name}.cpp fuzzer.cpp ${ARGN})
    target_link_libraries(fuzz-${name} PRIVATE weir_private LibLZMA::LibLZMA)
    target_compile_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz-${name})
  else()
    add_executable(fuzz-${name} ${name}.cpp property_test.cpp)
    target_link_libraries(fuzz-${name} PRIVATE weir_objects weir_log)
    target_compile_options(fuzz-${name} PRIVATE -O0)
    set_target_properties(fuzz-${name} PROPERTIES OUTPUT_NAME property-${name}
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    add_test(NAME Property.${name} COMMAND fuzz-${name})
  endif()
  target_include_directories(fuzz-${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_target_properties(fuzz-${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

if(WEIR_FUZZ)
  find_package(LibLZMA REQUIRED)
  add_custom_target(fuzzers)
elseif(NOT TARGET weir_log)
  return()
endif()

weir_add_fuzz_target(settings resources/settings.cpp)
weir_add_fuzz_target(log tools/file_source.cpp tools/xz_source.cpp tools/line_reader.cpp
                     tools/log_parser.cpp tools/log.cpp)
weir_add_fuzz_target(descriptor buffers/sharing_descriptor.cpp)
