// The importer's side.
#include <utility>

#include <weir/buffers/sharing.hpp>

#include "buffers/sharing/block.hpp"
#include "buffers/sharing/claim.hpp"
#include "buffers/sharing/threads.hpp"

namespace weir {
namespace detail {
namespace {

/// In this order, so that a pool's block is closed before the exporter may free it.
struct Import {
  std::shared_ptr<Claim> claim;
  MappedParts parts;
};

class ImportedBlock final : public SharedBlock {
 public:
  ImportedBlock(const MemoryAttributes& attributes, std::shared_ptr<Import> import)
      : SharedBlock{attributes}, import_{std::move(import)} {}

  [[nodiscard]] std::string name() const override { return imported_name; }

 private:
  void release(std::span<const StreamRef> all_streams) override {
    std::vector<StreamRef> streams;
    for (const StreamRef stream : all_streams) {
      if (!has_faulted(stream)) streams.push_back(stream);
    }
    Fences fences = fences_of(streams, device());
    if (poll_all(fences)) {
      import_->claim->say_done();  // The goodbye follows the unmapping, which may wait for the GPU.
    } else {
      try {
        after_work(streams, device(), "close", [claim = import_->claim](Outcome outcome) {
          if (outcome != Outcome::unknown) claim->say_done();
        });
      } catch (const Error&) {  // As in a capture. The goodbye says the same, only later.
      }
    }
    after_fences(std::move(fences), [import = std::move(import_)] {});
  }
  /// If so, its fence would never complete, but its work is over.
  [[nodiscard]] bool has_faulted(StreamRef stream) const try {
    const StreamUse use{unless_reset(stream), device()};
    return false;
  } catch (const DriverError& error) {
    return ends_the_context(error.code());
  }
  void leak() noexcept override { abandon(new (std::nothrow) std::shared_ptr<Import>{import_}); }

  std::shared_ptr<Import> import_;
};

}  // namespace
}  // namespace detail

Buffer import_buffer(std::span<const std::byte> descriptor, StreamRef stream) {
  const auto fields = detail::Descriptor::parse(descriptor);
  const Device origin = detail::find_exporters_gpu(fields);
  const detail::StreamUse use{stream, fields.kind == MemoryKind::device ? origin.ordinal() : -1};
  if (stream) use.require_work("import");
  const Device user = stream ? Device{use.context().device()} : origin;
  const MemoryAttributes attributes = detail::imported_attributes(fields, origin, user);

  const std::shared_ptr<detail::Claim> claim = detail::claim_block(fields);
  // GCC 11 leaks the earlier members of a temporary aggregate if a later one throws.
  detail::MappedParts parts = claim->map(attributes, user);
  const auto import = std::make_shared<detail::Import>(detail::Import{claim, std::move(parts)});
  if (const bool is_pending = claim->is_pending(); is_pending && !stream) {
    claim->await_ready();
  } else if (is_pending) {
    claim->open_when_ready(detail::close_gate(use));
  }
  return Buffer::adopt(Resource{std::make_shared<detail::ImportedBlock>(attributes, import)},
                       static_cast<std::byte*>(import->parts.front().get()) + fields.offset,
                       fields.size, stream);
}

}  // namespace weir
