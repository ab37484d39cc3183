// The part of the C interface that works on a resource of the caller's choice.
#include <algorithm>
#include <cstring>
#include <list>
#include <string>
#include <vector>

#include <weir/resources/checking.hpp>
#include <weir/resources/default_resource.hpp>
#include <weir/resources/regions.hpp>
#include <weir/resources/spec.hpp>
#include <weir/runtime/error.hpp>

#include "plugins/c/block_notes.hpp"
#include "plugins/c/c_boundary.hpp"
#include "runtime/scope_name.hpp"
#include "runtime/support/report.hpp"

struct weir_resource {
  weir::Resource resource;
  std::string name = resource.name();
};

namespace {

using weir::detail::from_c;
using weir::detail::status_of;

template <class T>
T* not_null(T* argument, const char* name) {
  if (argument == nullptr)
    throw weir::InvalidArgument{std::string{"`"} + name + "` cannot be null"};
  return argument;
}

const weir::Resource& behind(const weir_resource* handle) {
  return not_null(handle, "resource")->resource;
}

/// The caller's struct may be that of an earlier or a later version.
template <class Fields>
void copy_fields(const Fields& all, Fields* result, std::size_t size) {
  std::memset(result, 0, size);
  std::memcpy(result, &all, std::min(size, sizeof all));
}

std::vector<std::string> names_of(const char* const* regions, std::size_t count) {
  std::vector<std::string> names;
  while (names.size() < count)
    names.emplace_back(not_null(not_null(regions, "regions")[names.size()], "regions[i]"));
  return names;
}

thread_local std::list<weir::Region> pushed_regions;

}  // namespace

int weir_abi_version() { return WEIR_ABI_VERSION; }

weir_status weir_set_error_handler(void (*handler)(const char*, void*), void* context) {
  return status_of([&] {
    weir::ErrorHandler wrapped;
    if (handler != nullptr)
      wrapped = [=](const std::exception& error) { handler(error.what(), context); };
    weir::set_error_handler(std::move(wrapped));
  });
}

int weir_device_count() { return weir::Device::count(); }

weir_status weir_resource_create(const char* spec, weir_resource** result) {
  return status_of([&] {
    not_null(result, "result");
    *result = new weir_resource{weir::make_resource(not_null(spec, "spec"))};
  });
}

weir_status weir_default_resource(int device, weir_resource** result) {
  return status_of([&] {
    not_null(result, "result");
    *result = new weir_resource{weir::default_resource(weir::Device{device})};
  });
}

weir_status weir_set_default_resource(int device, const weir_resource* resource) {
  return status_of([&] { weir::set_default_resource(weir::Device{device}, behind(resource)); });
}

void weir_resource_destroy(weir_resource* resource) { delete resource; }

weir_status weir_resource_name(const weir_resource* resource, const char** result) {
  return status_of(
      [&] { *not_null(result, "result") = not_null(resource, "resource")->name.c_str(); });
}

weir_status weir_allocate(const weir_resource* resource, size_t bytes, weir_stream stream,
                          size_t alignment, void** result) {
  return status_of([&] {
    not_null(result, "result");
    *result = behind(resource).allocate(bytes, from_c(stream),
                                        alignment != 0 ? alignment : weir::default_alignment);
  });
}

void weir_deallocate(const weir_resource* resource, void* pointer, weir_stream stream) {
  weir::detail::reporting(
      [&] { weir::detail::free_from_c(behind(resource), pointer, 0, from_c(stream)); });
}

weir_status weir_use_on(void* pointer, weir_stream stream) {
  return status_of([&] { weir::detail::note_use(pointer, from_c(stream)); });
}

weir_status weir_get_statistics(const weir_resource* resource, weir_statistics* result,
                                size_t size) {
  return status_of([&] {
    not_null(result, "result");
    const weir::Statistics from = behind(resource).statistics();
    const weir_statistics all{from.live_bytes,        from.peak_live_bytes, from.held_bytes,
                              from.peak_held_bytes,   from.limit,           from.pending_bytes,
                              from.pages_mapped,      from.views_built,     from.views_evicted,
                              from.handovers,         from.asleep_bytes,    from.spilled_bytes,
                              from.peak_spilled_bytes};
    copy_fields(all, result, size);
  });
}

weir_status weir_largest_request(const weir_resource* resource, size_t* result) {
  return status_of([&] { *not_null(result, "result") = behind(resource).largest_request(); });
}

weir_status weir_block_size(const weir_resource* resource, const void* pointer, size_t* result) {
  return status_of([&] { *not_null(result, "result") = behind(resource).block_size(pointer); });
}

weir_status weir_owns(const weir_resource* resource, const void* pointer, int* result) {
  return status_of([&] { *not_null(result, "result") = behind(resource).owns(pointer) ? 1 : 0; });
}

weir_status weir_set_limit(const weir_resource* resource, size_t limit) {
  return status_of([&] { behind(resource).set_limit(limit); });
}

weir_status weir_reset_peaks(const weir_resource* resource) {
  return status_of([&] { behind(resource).reset_peaks(); });
}

weir_status weir_trim(const weir_resource* resource, size_t keep) {
  return status_of([&] { behind(resource).trim(keep); });
}

weir_status weir_reclaim(const weir_resource* resource) {
  return status_of([&] { behind(resource).reclaim(); });
}

weir_status weir_region_push(const char* name, int keep) {
  return status_of([&] {
    pushed_regions.emplace_back(not_null(name, "name"), weir::Region::Options{keep != 0});
  });
}

weir_status weir_region_pop() {
  return status_of([] {
    if (pushed_regions.empty())
      throw weir::InvalidArgument{"this thread has no region to pop. Call weir_region_push first"};
    pushed_regions.pop_back();
  });
}

weir_status weir_sleep(const char* const* regions, size_t count) {
  return status_of([&] { weir::sleep(names_of(regions, count)); });
}

weir_status weir_wake(const char* const* regions, size_t count, int keep_host_copy) {
  return status_of([&] { weir::wake(names_of(regions, count), {keep_host_copy != 0}); });
}

weir_status weir_get_region_statistics(const char* name, weir_region_statistics* result,
                                       size_t size) {
  return status_of([&] {
    const weir::RegionStatistics from = weir::region_statistics(not_null(name, "name"));
    copy_fields({from.awake_bytes, from.asleep_bytes, from.held_bytes, from.host_bytes},
                not_null(result, "result"), size);
  });
}

weir_status weir_scope_push(const char* name) {
  return status_of([&] { weir::detail::push_scope(not_null(name, "name")); });
}

weir_status weir_scope_pop() { return status_of(weir::detail::pop_scope); }

weir_status weir_check_memory(size_t* result) {
  return status_of([&] {
    not_null(result, "result");
    *result = weir::check_memory();
  });
}

weir_status weir_report_leaks(size_t* result) {
  return status_of([&] {
    not_null(result, "result");
    *result = weir::report_leaks();
  });
}
