target_sources(weir_objects PRIVATE
  block_notes.cpp
  c_api.cpp
  c_boundary.cpp
  entry_points.cpp
  framework.cpp
  interop.cpp
  private_pool.cpp
)
