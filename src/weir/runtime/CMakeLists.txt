target_sources(weir_objects PRIVATE
  capture.cpp
  context.cpp
  device.cpp
  driver.cpp
  error.cpp
  event.cpp
  fence.cpp
  pointer_query.cpp
  process.cpp
  spin_lock.cpp
  stream.cpp
  stream_state.cpp
  stream_use.cpp
  timeline.cpp
)
