target_sources(weir_objects PRIVATE
  device_resource.cpp
  heap_resource.cpp
  host_resource.cpp
  resource.cpp
  settings.cpp
  spec.cpp
)
