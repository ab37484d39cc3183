target_sources(weir_objects PRIVATE
  buffer.cpp
  growable_buffer.cpp
  sharing.cpp
  sharing_descriptor.cpp
  sharing_import.cpp
  sharing_memory.cpp
  sharing_order.cpp
  sharing_server.cpp
  sharing_socket.cpp
  operations.cpp
  slice.cpp
)
