// What the program has freed stays in the heap, but must still be there for the driver.
#pragma once

#include <cuda.h>

namespace weir::preload {

/// Trims the default resources, and returns whether any memory went back. It also works
/// at exit, as a driver that has just refused a request is still alive.
bool release_idle_memory();

/// Makes a driver call that takes GPU memory, and again after a trim if there was too little.
template <class Function, class... Arguments>
CUresult with_idle_memory(Function next, Arguments... arguments) {
  const CUresult result = next(arguments...);
  return result == CUDA_ERROR_OUT_OF_MEMORY && release_idle_memory() ? next(arguments...) : result;
}

}  // namespace weir::preload
