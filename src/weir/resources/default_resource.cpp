#include <weir/resources/default_resource.hpp>

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <vector>

#include <weir/resources/device_resource.hpp>
#include <weir/runtime/capabilities.hpp>
#include <weir/runtime/error.hpp>
#include <weir/runtime/held_stream.hpp>
#include <weir/runtime/spin_lock.hpp>

namespace weir {
namespace {

struct Slot {
  std::atomic<const Resource*> present{nullptr};
  detail::SpinLock lock;
  std::list<Resource> kept ABSL_GUARDED_BY(lock);
};

Slot& slot_of(Device device) {
  static auto* const slots = new std::vector<Slot>(static_cast<std::size_t>(Device::count()));
  return slots->at(static_cast<std::size_t>(device.ordinal()));
}

Resource make_default(Device device) {
  const auto has_virtual_memory =
      detail::device_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  return DeviceResource{device, {.stitch = has_virtual_memory != 0}};
}

}  // namespace

const Resource& default_resource(Device device) {
  Slot& slot = slot_of(device);
  if (const Resource* present = slot.present.load(std::memory_order_acquire)) return *present;
  const Resource made = make_default(device);
  const detail::Locked locked{slot.lock};
  if (slot.present == nullptr) slot.present = &slot.kept.emplace_back(made);
  return *slot.present;
}

void set_default_resource(Device device, const Resource& resource) {
  const int home = detail::home_device(resource.attributes());
  if (home >= 0 && home != device.ordinal()) {
    throw InvalidArgument{absl::StrCat("memory of GPU ", home, " cannot be the default of GPU ",
                                       device.ordinal(), ". Make the resource for that GPU")};
  }
  Slot& slot = slot_of(device);
  const detail::Locked locked{slot.lock};
  const auto known = std::ranges::find(slot.kept, resource);
  slot.present = known != slot.kept.end() ? &*known : &slot.kept.emplace_back(resource);
}

}  // namespace weir
