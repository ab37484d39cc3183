#include <weir/resources/host_resource.hpp>

#include <weir/pools/host_pages.hpp>
#include <weir/resources/heap_resource.hpp>

namespace weir {

HostResource::HostResource(const Options& options)
    : Resource{std::make_shared<detail::HeapResource>(std::make_unique<detail::HostPages>(),
                                                      options.limit, options.initial_size)} {}

}  // namespace weir
