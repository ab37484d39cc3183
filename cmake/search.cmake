# Where dependencies are looked for. The probe of ./dev shares it, so that the two agree.

set(WEIR_DEPS_DIR ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Where ./dev puts what it fetches")
list(APPEND CMAKE_PREFIX_PATH ${WEIR_DEPS_DIR}/usr)

# The first toolkit that is new enough, which find_path alone cannot say.
set(WEIR_CUDA_INCLUDE_DIR "" CACHE PATH "The folder with cuda.h and cudaTypedefs.h, 13.0 or later")
foreach(root ${CUDAToolkit_ROOT} ${WEIR_DEPS_DIR}/cuda/nvidia/cu13 $ENV{CUDA_HOME} $ENV{CUDA_PATH}
             /usr/local/cuda /opt/cuda /usr)
  if(NOT EXISTS "${WEIR_CUDA_INCLUDE_DIR}/cuda.h" AND EXISTS ${root}/include/cuda.h)
    file(STRINGS ${root}/include/cuda.h version REGEX "^#define CUDA_VERSION [0-9]+")
    string(REGEX MATCH "[0-9]+" version "${version}")
    if(version GREATER_EQUAL 13000)
      set_property(CACHE WEIR_CUDA_INCLUDE_DIR PROPERTY VALUE ${root}/include)
    endif()
  endif()
endforeach()
