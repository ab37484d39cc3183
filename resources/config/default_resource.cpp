#include <weir/resources/default_resource.hpp>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <mutex>
#include <vector>

#include <weir/resources/spec.hpp>
#include <weir/runtime/error.hpp>
#include <weir/runtime/held_stream.hpp>

#include "pools/pages/other_libraries.hpp"
#include "pools/pages/virtual_pages.hpp"
#include "resources/adaptors/log_file.hpp"
#include "resources/config/default_peers.hpp"
#include "resources/config/default_pinned.hpp"
#include "resources/config/kinds.hpp"
#include "resources/config/settings.hpp"
#include "resources/config/summary.hpp"
#include "resources/heap_access.hpp"
#include "resources/sleepers.hpp"
#include "runtime/driver/capabilities.hpp"
#include "runtime/support/report.hpp"
#include "runtime/support/spin_lock.hpp"

namespace weir {
namespace {

struct Slot {
  std::atomic<bool> has_fallen_back{false};
  std::atomic<const Resource*> present{nullptr};
  /// A second maker would truncate the log, and take the initial size again. Only threads that
  /// cannot go on without the resource wait here.
  std::mutex making;
  detail::SpinLock lock;
  std::list<Resource> kept ABSL_GUARDED_BY(lock);
};

Slot& slot_of(Device device) {
  static auto* const slots = new std::vector<Slot>(static_cast<std::size_t>(Device::count()));
  return slots->at(static_cast<std::size_t>(device.ordinal()));
}

/// A function, since a program's own static objects may come first.
std::filesystem::file_time_type library_loaded() {
  static const auto time = std::filesystem::file_time_type::clock::now();
  return time;
}
[[maybe_unused]] const auto noted_at_load = library_loaded();

/// GPU 1 writes run.gpu1.csv, so that each GPU and each process can have a file of its own.
std::string log_path_for(Device device, const std::string& pattern) {
  std::string path = absl::StrReplaceAll(pattern, {{"%p", std::to_string(getpid())}});
  if (device.ordinal() != 0)
    path = detail::tagged_path(path, absl::StrCat("gpu", device.ordinal()));
  // A log that is newer than this process is no earlier run's. It may be that of a child that has
  // already ended, which LogFile's lock does not show. /dev/stdout is a link, and not only a log.
  std::error_code error;
  const bool is_anothers = !std::filesystem::is_symlink(path, error) &&
                           std::filesystem::file_size(path, error) != 0 && !error &&
                           std::filesystem::last_write_time(path, error) > library_loaded();
  return is_anothers ? detail::own_log_path(path) : path;
}

std::atomic<bool> are_open_to_peers{false};

const char* variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}
const char* configuration() { return variable("WEIR_CONF"); }
const char* pinned_configuration() { return variable("WEIR_PINNED_CONF"); }

void refuse_device(detail::Settings& settings, const char* reason) {
  if (!settings.text("device")) return;
  throw InvalidArgument{absl::StrCat("`device` cannot be set, as ", reason, ". Leave it out")};
}

bool names_peers(detail::Settings& settings) {
  return settings.text("peers") || settings.text("read-peers");
}

/// What to add to the settings of a `device` heap, for what the user has left open.
std::string heap_settings_for(Device device, detail::Settings& settings) {
  const std::optional<bool> stitch = settings.flag("stitch");
  if (stitch == false) return "";
  if (detail::device_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ==
      0)
    return stitch ? "" : ",stitch=false";
  const bool needs_pages = stitch || settings.text("granularity") || settings.text("handle-type") ||
                           settings.text("address-hint") || settings.flag("rdma") == true;
  // It is too late to configure UCX, and cuMemAlloc's memory keeps all its transports.
  if (!needs_pages && !settings.text("read-peers") && !detail::driver().is_preloaded &&
      detail::unconfigured_ucx()) {
    return ",stitch=false";
  }
  const bool is_open = are_open_to_peers || detail::driver().is_preloaded;
  if (!is_open || names_peers(settings) || Device::count() == 1) return "";

  const std::vector<Peer> peers =
      detail::VirtualPages{device, {}, {}, {}, detail::BlockSpan::one_page}.possible_peers();
  // cudaMemcpy goes through the host where there is no path, but not for virtual memory.
  if (!needs_pages && std::ssize(peers) < Device::count() - 1) return ",stitch=false";
  std::string text;
  for (const Peer& peer : peers)
    absl::StrAppend(&text, text.empty() ? ",peers=" : "+", peer.device.ordinal());
  return text;
}

/// Adds what differs between GPUs. A later setting replaces an earlier one.
std::string spec_for(Device device, std::string spec) {
  detail::Settings settings{spec};
  const std::string kind = settings.word("resource").value_or("device");
  refuse_device(settings, "each GPU gets its own resource");
  if (kind == "host") throw InvalidArgument{"a GPU cannot use `host` memory. Choose `pinned`"};
  absl::StrAppend(&spec, ",device=", device.ordinal());
  if (kind == "device") {
    const std::string added = heap_settings_for(device, settings);
    slot_of(device).has_fallen_back = added == ",stitch=false";
    spec += added;
  }
  if (const auto log = settings.text("log")) spec += ",log=" + log_path_for(device, *log);
  return spec;
}

Resource make_default(Device device) try {
  return make_resource(spec_for(device, configuration()));
} catch (const InvalidArgument& error) {
  throw InvalidArgument{absl::StrCat("WEIR_CONF: ", error.what())};
}

}  // namespace

const Resource& default_resource(Device device) {
  Slot& slot = slot_of(device);
  if (const Resource* present = slot.present.load(std::memory_order_acquire)) return *present;
  const detail::DeferredReports reports;
  const std::lock_guard making{slot.making};
  if (const Resource* present = slot.present.load()) return *present;
  const Resource made = make_default(device);
  detail::note_default(made);
  detail::summarise_at_exit(made, device, false);
  const detail::Locked locked{slot.lock};
  if (slot.present == nullptr) slot.present = &slot.kept.emplace_back(made);
  return *slot.present;
}

bool detail::has_default_pinned() try {
  return Settings{pinned_configuration()}.word("resource") != "off";
} catch (const InvalidArgument&) {
  return true;  // Its first use reports the mistake.
}

const Resource& detail::default_pinned(Device first_user) {
  const auto make = [first_user] {
    std::string spec = absl::StrCat(pinned_configuration(), ",device=", first_user.ordinal());
    try {
      Settings settings{pinned_configuration()};
      refuse_device(settings, "it is that of the first GPU that needs pinned memory");
      if (const auto log = settings.text("log")) spec += ",log=" + log_path_for(Device{0}, *log);
      const Resource made = make_pinned_for_frameworks(spec);
      summarise_at_exit(made, first_user, true);
      return made;
    } catch (const InvalidArgument& error) {
      throw InvalidArgument{absl::StrCat("WEIR_PINNED_CONF: ", error.what())};
    }
  };
  const DeferredReports after_the_guard;
  static const auto* const resource = new Resource{make()};
  return *resource;
}

bool detail::has_fallen_back_to_extents(Device device) { return slot_of(device).has_fallen_back; }

void detail::open_default_heaps() {
  // With no driver loaded there is no heap yet.
  if (are_open_to_peers.exchange(true) || loaded_driver == nullptr) return;
  for (int ordinal = 0; ordinal < Device::count(); ++ordinal) {
    Slot& slot = slot_of(Device{ordinal});
    const DeferredReports after_the_lock;
    const std::lock_guard making{slot.making};
    const Resource* present = slot.present.load();
    Heap* heap = present != nullptr ? heap_behind(*present) : nullptr;
    if (heap == nullptr) continue;
    reporting([&] {
      if (Settings settings{configuration()}; names_peers(settings)) return;
      heap->change_access([](PageSource& source, std::span<const Range> mapped) {
        const auto* pages = dynamic_cast<const VirtualPages*>(&source);
        if (pages == nullptr) return;
        for (const Peer& peer : pages->possible_peers()) source.set_access(peer, mapped);
      });
    });
  }
}

void set_default_resource(Device device, const Resource& resource) {
  const int home = detail::home_device(resource.attributes());
  if (home >= 0 && home != device.ordinal()) {
    throw InvalidArgument{absl::StrCat("memory of GPU ", home, " cannot be the default of GPU ",
                                       device.ordinal(), ". Make the resource for that GPU")};
  }
  detail::note_default(resource);
  Slot& slot = slot_of(device);
  const detail::Locked locked{slot.lock};
  const auto known = std::ranges::find(slot.kept, resource);
  slot.present = known != slot.kept.end() ? &*known : &slot.kept.emplace_back(resource);
}

}  // namespace weir
