# The Python package: installed into a wheel under pip, and otherwise linked into build/python.

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  find_package(nanobind 3.1 CONFIG QUIET HINTS ${WEIR_DEPS_DIR}/python-tools ${Python_SITELIB})
endif()
if(NOT nanobind_FOUND OR NOT TARGET weir_command)
  set(needs "the weir command, nanobind, and Python 3.10 or later with its headers (Debian: python3-dev)")
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs ${needs}.")
  endif()
  message(STATUS "weir: skipping the Python package, which needs ${needs}.")
  return()
endif()

# pip asks for the stable ABI from Python 3.12, as pyproject.toml says.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
# A domain of its own keeps weir's settings and exceptions apart from other extensions'.
nanobind_add_module(weir_python NB_DOMAIN weir NB_SUPPRESS_WARNINGS NOMINSIZE ${abi}
                    bindings/array_pool.cpp bindings/block.cpp bindings/cupy.cpp
                    bindings/debugging.cpp bindings/destroyed_streams.cpp bindings/exchange.cpp
                    bindings/libraries.cpp bindings/module.cpp bindings/regions.cpp)
target_link_libraries(weir_python PRIVATE weir)
target_include_directories(weir_python PRIVATE ${WEIR_INCLUDE_DIRS})
target_compile_definitions(weir_python PRIVATE WEIR_VERSION_TEXT="${PROJECT_VERSION}")
target_compile_options(weir_python PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
set(package ${PROJECT_BINARY_DIR}/python/weir)
set_target_properties(weir_python PROPERTIES OUTPUT_NAME _core UNITY_BUILD ${WEIR_UNITY}
                                             LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(weir_python weir_command)
# Its warnings are not ours to mend.
get_target_property(nanobind weir_python LINK_LIBRARIES)
list(FILTER nanobind INCLUDE REGEX ^nanobind-static)
target_compile_options(${nanobind} PRIVATE -w)
set_target_properties(${nanobind} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ${WEIR_UNITY}
                                             UNITY_BUILD_BATCH_SIZE 0)

if(NOT SKBUILD)
  # Links, so that an edit needs no build.
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS weir/*)
  list(FILTER entries EXCLUDE REGEX __pycache__)
  foreach(entry IN LISTS entries ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endforeach()
  file(MAKE_DIRECTORY ${package}/include)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/weir ${package}/include/weir SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/plugins ${package}/include/plugins SYMBOLIC)
  return()
endif()

# One file, named by its soname. Abseil's libraries need one another, which only RPATH covers.
set_target_properties(weir PROPERTIES VERSION 0 INSTALL_RPATH "$ORIGIN")
set_target_properties(weir_command PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(weir_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_property(TARGET weir weir_command weir_python APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
install(TARGETS weir LIBRARY DESTINATION weir/lib NAMELINK_SKIP)
install(TARGETS weir_command RUNTIME DESTINATION weir/bin)
install(TARGETS weir_python LIBRARY DESTINATION weir)

install(CODE "set(programs [[$<TARGET_FILE:weir_command>]])")
install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/install_carried.cmake)

# Where no prebuilt PyTorch backend fits, one is compiled against these on the user's machine.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION weir)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/plugins/frameworks DESTINATION weir/include/plugins
        FILES_MATCHING PATTERN *.hpp)
