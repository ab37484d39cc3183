target_sources(weir_objects PRIVATE
  buffer.cpp
  growable_buffer.cpp
  sharing.cpp
  sharing_descriptor.cpp
  sharing_import.cpp
  sharing_mapping.cpp
  sharing_order.cpp
  sharing_server.cpp
  sharing_socket.cpp
  sharing_source.cpp
  sharing_threads.cpp
  operations.cpp
  slice.cpp
)
