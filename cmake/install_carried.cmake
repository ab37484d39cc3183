# Runs at install time. Copies the libraries that `programs` need into the wheel, under their
# sonames, since a wheel cannot hold links.
cmake_policy(VERSION 3.22)

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_INCLUDE_REGEXES "^lib(absl|lzma)" PRE_EXCLUDE_REGEXES "."
     CONFLICTING_DEPENDENCIES_PREFIX twice)
# The system may have a copy of what ./dev fetched.
foreach(name IN LISTS twice_FILENAMES)
  list(GET twice_${name} 0 library)
  list(APPEND libraries ${library})
endforeach()
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME soname)
  file(REAL_PATH ${library} real)
  file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/weir/lib RENAME ${soname})
endforeach()
