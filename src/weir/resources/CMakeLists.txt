target_sources(weir_objects PRIVATE
  call_stack.cpp
  checked_blocks.cpp
  checker.cpp
  checking_adaptor.cpp
  counting_adaptor.cpp
  default_resource.cpp
  device_resource.cpp
  direct_resource.cpp
  graph_resource.cpp
  heap_access.cpp
  heap_resource.cpp
  host_resource.cpp
  logging_adaptor.cpp
  painter.cpp
  pinned_resource.cpp
  plain_resource.cpp
  pool_resource.cpp
  quarantine.cpp
  resource.cpp
  retry_adaptor.cpp
  settings.cpp
  spec.cpp
  stable_resource.cpp
  tracking_adaptor.cpp
)
target_link_libraries(weir_private INTERFACE absl::symbolize)
