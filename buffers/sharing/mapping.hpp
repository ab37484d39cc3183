// Maps an exporter's parts, and asks it for the files of those that this process lacks.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <weir/runtime/device.hpp>

#include "buffers/sharing/descriptor.hpp"

namespace weir::detail {

std::optional<Device> find_visible_gpu(const Id& uuid);
/// The exporter's GPU as this process numbers it. For host memory, any will do if that is hidden.
Device find_exporters_gpu(const Descriptor& descriptor);

/// Of memory from the GPU `origin`, in a process that uses it on `user`. Throws NotSupported if
/// that cannot reach it.
MemoryAttributes imported_attributes(const Descriptor& descriptor, Device origin, Device user);

/// Each points at one part, and the parts lie side by side. A part is unmapped, with no wait, when
/// the last pointer to it goes.
using MappedParts = std::vector<std::shared_ptr<void>>;

MappedParts map_parts(const Descriptor& descriptor, std::span<const Part> parts,
                      const MemoryAttributes& memory, Device user);

}  // namespace weir::detail
