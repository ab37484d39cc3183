# Frameworks bundle their own Abseil and CUDA runtime, so LIBRARY must export only weir's names,
# and it must load on a machine that has no driver.
cmake_minimum_required(VERSION 3.22)

function(read_symbols kind result)
  execute_process(COMMAND ${NM} --dynamic --portability ${kind} ${LIBRARY}
                  OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" lines "${text}")
  set(${result} ${lines} PARENT_SCOPE)
endfunction()

read_symbols(--defined-only exported)
if(NOT exported MATCHES "4weir13make_resource")
  message(SEND_ERROR "weir::make_resource is not exported")
endif()
foreach(symbol IN LISTS exported)
  if(symbol MATCHES "4absl" OR NOT symbol MATCHES "^(weir_|_Z[A-Z]+4weir)")
    message(SEND_ERROR "Exported, but not weir's own: ${symbol}")
  endif()
endforeach()

read_symbols(--undefined-only needed)
list(FILTER needed INCLUDE REGEX "^cu(da)?[A-Z]")
if(needed)
  message(SEND_ERROR "Linked to CUDA, instead of loaded at run time: ${needed}")
endif()
