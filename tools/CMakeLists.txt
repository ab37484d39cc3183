find_package(CLI11 CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
find_package(LibLZMA QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND OR NOT LibLZMA_FOUND)
  message(FATAL_ERROR "The weir command needs CLI11, nlohmann-json and liblzma. ${WEIR_DEPS_HINT} "
                      "them (Debian: libcli11-dev nlohmann-json3-dev liblzma-dev). "
                      "-DWEIR_BUILD_TOOLS=OFF builds the library alone.")
endif()

# The log reader, which the tests and the benchmarks use too.
add_library(weir_log STATIC log/file_source.cpp log/xz_source.cpp log/line_reader.cpp
                            log/parser.cpp log/log.cpp)
target_include_directories(weir_log PUBLIC ${WEIR_INCLUDE_DIRS})
target_link_libraries(weir_log PRIVATE LibLZMA::LibLZMA
                               PUBLIC absl::flat_hash_map absl::str_format absl::strings)
weir_sanitize(weir_log address undefined)

# The stress run, which the tests also give broken resources. It calls the driver as the library
# does, so a program links weir_objects with it.
add_library(weir_stress OBJECT stress/checker.cpp stress/graph.cpp stress/mover.cpp stress/run.cpp
                               stress/streams.cpp stress/worker.cpp stress/stress.cpp)
target_link_libraries(weir_stress PUBLIC weir_private PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(stress/stress.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(weir_log weir_stress PROPERTIES UNITY_BUILD ${WEIR_UNITY})

# The report's page, style and scripts become one string in the command.
foreach(part report.css format.js charts.js report.js report.html)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/${part})
  file(READ report/${part} ${part})
endforeach()
string(CONFIGURE "${report.html}" page @ONLY)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)

# These files only parse arguments and print, through libraries that are slow to optimise or instrument.
add_library(weir_replay_json STATIC replay/json.cpp)
add_library(weir_main STATIC main.cpp info.cpp run/child.cpp run/command.cpp run/gpu_memory.cpp
                             run/preload.cpp run/results.cpp run/run.cpp)
foreach(target weir_replay_json weir_main)
  target_link_libraries(${target} PRIVATE weir_private nlohmann_json::nlohmann_json)
  target_compile_options(${target} PRIVATE -O0)
  weir_sanitize(${target})
endforeach()
target_include_directories(weir_replay_json PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(weir_main PRIVATE weir_replay CLI11::CLI11)
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(weir_main PRIVATE WEIR_VERSION_TEXT="${PROJECT_VERSION}"
                                             WEIR_BIN_TO_LIB="${bin_to_lib}")
set_target_properties(weir_main PROPERTIES UNITY_BUILD ${WEIR_UNITY})

add_library(weir_replay STATIC replay/replay.cpp replay/compare.cpp replay/run.cpp report/file.cpp
                               report/layout.cpp report/map.cpp report/recorder.cpp)
target_link_libraries(weir_replay PUBLIC weir_private weir_log PRIVATE weir_replay_json)
set_target_properties(weir_replay PROPERTIES UNITY_BUILD ${WEIR_UNITY})

add_executable(weir_command)
target_link_libraries(weir_command PRIVATE weir_objects weir_stress weir_main)
set_target_properties(weir_command PROPERTIES OUTPUT_NAME weir)
add_dependencies(weir_command weir_preload)
