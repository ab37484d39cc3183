#include <weir/resources/spec.hpp>

#include <weir/pools/linux_memory.hpp>
#include <weir/resources/device_resource.hpp>
#include <weir/resources/host_resource.hpp>
#include <weir/resources/settings.hpp>

namespace weir {

Resource make_resource(std::string_view spec) {
  detail::Settings settings{spec};
  const auto kind = settings.choice("resource", {"device", "host"});
  if (kind ? *kind == 0 : Device::count() > 0) {
    const int ordinal = settings.number("device").value_or(0);
    const auto whole = [&] { return Device{ordinal}.total_memory(); };
    const DeviceResource::Options options{
        .limit = settings.size("limit", whole).value_or(unlimited),
        .initial_size = settings.size("initial-size", whole).value_or(0)};
    settings.refuse_unknown("device");
    return DeviceResource{Device{ordinal}, options};
  }
  const HostResource::Options options{
      .limit = settings.size("limit", detail::physical_memory).value_or(unlimited),
      .initial_size = settings.size("initial-size", detail::physical_memory).value_or(0)};
  settings.refuse_unknown("host");
  return HostResource{options};
}

}  // namespace weir
