target_sources(weir_objects PRIVATE
  counting_adaptor.cpp
  device_resource.cpp
  heap_resource.cpp
  host_resource.cpp
  logging_adaptor.cpp
  resource.cpp
  retry_adaptor.cpp
  settings.cpp
  spec.cpp
  tracking_adaptor.cpp
)
