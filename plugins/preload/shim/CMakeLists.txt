# lib/weir/libweir-preload.so. It stays out of lib/, where ldconfig would take it for the driver.

# The driver's other name. `weir run` links that to the driver, and this empty library only serves
# the linker and the packaging tools.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(weir_driver_alias SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(weir_driver_alias PROPERTIES OUTPUT_NAME weir-driver)

add_library(weir_preload MODULE shim.cpp)
target_include_directories(weir_preload PRIVATE ${WEIR_INCLUDE_DIRS})
target_compile_definitions(weir_preload PRIVATE
  WEIR_LIBRARY="$<TARGET_SONAME_FILE_NAME:weir>"
  WEIR_DRIVER_ALIAS="$<TARGET_FILE_NAME:weir_driver_alias>")
target_compile_options(weir_preload PRIVATE -fno-exceptions)
target_link_libraries(weir_preload PRIVATE weir_cuda_headers ${CMAKE_DL_LIBS}
                      -Wl,--no-as-needed weir_driver_alias -Wl,--as-needed)
# An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may have the real libcuda.so.
target_link_options(weir_preload PRIVATE
                    LINKER:-soname,libcuda.so.1,-Bsymbolic,--disable-new-dtags,-z,nodelete)
set_target_properties(weir_preload PROPERTIES OUTPUT_NAME weir-preload CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")

add_library(weir_preload_loader MODULE loader.cpp)
target_compile_options(weir_preload_loader PRIVATE -fno-exceptions)
target_link_libraries(weir_preload_loader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(weir_preload_loader PROPERTIES OUTPUT_NAME weir-loader
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_dependencies(weir_preload weir weir_preload_loader)

set(parts weir_driver_alias weir_preload weir_preload_loader)
foreach(target ${parts})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weir)
  # Programs with no sanitizer load them too.
  set_target_properties(${target} PROPERTIES WEIR_UNSANITIZED ON)
  target_link_options(${target} PRIVATE $<$<BOOL:${WEIR_SANITIZE}>:-fno-sanitize=all>)
endforeach()

if(SKBUILD)
  install(TARGETS ${parts} LIBRARY DESTINATION weir/lib/weir)
elseif(WEIR_INSTALL)
  include(GNUInstallDirs)
  install(TARGETS ${parts} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/weir)
endif()
