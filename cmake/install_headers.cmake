# Runs at install time. A header is public if a user includes it, or if a public one does.
cmake_policy(VERSION 3.22)

set(queue weir/weir.h weir/weir.hpp weir/plugins/allocator.hpp weir/plugins/cuda_mr.hpp
          weir/plugins/dlpack.hpp weir/plugins/thrust.hpp ${more_headers})
set(installed "")
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY ${prefix})
while(queue)
  list(POP_FRONT queue header)
  if(NOT header IN_LIST installed)
    list(APPEND installed ${header})
    cmake_path(GET header PARENT_PATH folder)
    file(INSTALL ${source}/${header} DESTINATION ${destination}/${folder})
    file(STRINGS ${source}/${header} includes REGEX "^#include <weir/")
    list(TRANSFORM includes REPLACE "^#include <([^>]*)>.*" "\\1")
    list(APPEND queue ${includes})
  endif()
endwhile()
