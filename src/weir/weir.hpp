#pragma once

#include <weir/buffers/buffer.hpp>
#include <weir/resources/adaptors.hpp>
#include <weir/resources/device_resource.hpp>
#include <weir/resources/host_resource.hpp>
#include <weir/resources/resource.hpp>
#include <weir/resources/spec.hpp>
#include <weir/runtime/device.hpp>
#include <weir/runtime/error.hpp>
#include <weir/runtime/event.hpp>
#include <weir/runtime/stream.hpp>
#include <weir/runtime/units.hpp>
