#pragma once

#include <weir/buffers/buffer.hpp>
#include <weir/buffers/growable_buffer.hpp>
#include <weir/resources/adaptors.hpp>
#include <weir/resources/default_resource.hpp>
#include <weir/resources/device_resource.hpp>
#include <weir/resources/host_resource.hpp>
#include <weir/resources/pinned_resource.hpp>
#include <weir/resources/plain_resource.hpp>
#include <weir/resources/pool_resource.hpp>
#include <weir/resources/resource.hpp>
#include <weir/resources/spec.hpp>
#include <weir/runtime/device.hpp>
#include <weir/runtime/error.hpp>
#include <weir/runtime/event.hpp>
#include <weir/runtime/stream.hpp>
#include <weir/runtime/units.hpp>
