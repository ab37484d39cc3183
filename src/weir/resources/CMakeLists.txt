target_sources(weir_objects PRIVATE
  counting_adaptor.cpp
  default_resource.cpp
  device_resource.cpp
  direct_resource.cpp
  graph_resource.cpp
  heap_resource.cpp
  host_resource.cpp
  logging_adaptor.cpp
  pinned_resource.cpp
  plain_resource.cpp
  pool_resource.cpp
  resource.cpp
  retry_adaptor.cpp
  settings.cpp
  spec.cpp
  tracking_adaptor.cpp
)
