target_sources(weir_objects PRIVATE
  buffer.cpp
  growable_buffer.cpp
  operations.cpp
  slice.cpp
)
