// The importer's side.
#include <absl/strings/str_cat.h>

#include <utility>

#include <weir/buffers/sharing.hpp>
#include <weir/buffers/sharing_block.hpp>
#include <weir/buffers/sharing_memory.hpp>
#include <weir/pools/access.hpp>

namespace weir {
namespace detail {
namespace {

/// The connection to the exporter, which keeps the block for as long as this lives.
class Claim {
 public:
  explicit Claim(const Descriptor& descriptor)
      : socket_{Socket::connect(descriptor.exporter)},
        request_{.type = Message::Type::hello, .bytes = descriptor.encode()} {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { socket_.send({Message::Type::goodbye}); }

  Parcel next_parcel() {
    socket_.send(std::exchange(request_, {Message::Type::more}));
    Parcel parcel;
    parcel.message = answer(&parcel.files);
    return parcel;
  }

  /// Follows the last parcel.
  [[nodiscard]] bool is_pending() const {
    const Message::Type news = answer(nullptr).type;
    if (news != Message::Type::pending) require_ready(news);
    return news == Message::Type::pending;
  }

  /// Waits for the exporter's work, or for its death.
  void await_ready() const { require_ready(socket_.receive(-1).value_or(Message{}).type); }

  void say_done() const noexcept { socket_.send({Message::Type::done}); }

 private:
  Message answer(std::vector<OpenFile>* files) const {
    std::optional<Message> message = socket_.receive(Socket::patience_ms, files);
    if (!message) {
      throw Error{
          "cannot import: the exporter is gone, or has not answered for 30 seconds. Keep it "
          "running "
          "until the import is made"};
    }
    if (message->type == Message::Type::unknown) {
      throw InvalidArgument{
          "cannot import: the exporter has no open Export with this descriptor. Keep the Export "
          "until the import is made, and send its bytes unchanged"};
    }
    if (message->type == Message::Type::error) {
      message->bytes.back() = {};
      throw Error{absl::StrCat("cannot import, as the exporter failed: ",
                               reinterpret_cast<const char*>(message->bytes.data()))};
    }
    return *message;
  }

  static void require_ready(Message::Type news) {
    if (news == Message::Type::ready) return;
    throw Error{absl::StrCat(
        news == Message::Type::faulted ? "the exporter's GPU work failed" : "the exporter died",
        " before an imported Buffer was ready, so its contents are unfinished. Discard them")};
  }

  Socket socket_;
  Message request_;
};

/// In this order, so that the block is unmapped before the exporter may reuse it.
struct Import {
  std::shared_ptr<Claim> claim;
  std::shared_ptr<void> block;
};

class ImportedBlock final : public SharedBlock {
 public:
  ImportedBlock(const MemoryAttributes& attributes, std::shared_ptr<Import> import)
      : SharedBlock{attributes}, import_{std::move(import)} {}

  [[nodiscard]] std::string name() const override { return imported_name; }

 private:
  void release(std::span<const StreamRef> streams) override {
    Fences fences = fences_of(streams, device());
    if (!poll_all(fences)) {
      try {
        after_work(streams, device(), "close", [claim = import_->claim](Outcome outcome) {
          if (outcome != Outcome::unknown) claim->say_done();
        });
      } catch (const Error&) {  // As in a capture. The goodbye says the same, only later.
      }
    }
    after_fences(std::move(fences), [import = std::move(import_)] {});
  }
  void leak() noexcept override { abandon(new (std::nothrow) std::shared_ptr<Import>{import_}); }

  std::shared_ptr<Import> import_;
};

}  // namespace
}  // namespace detail

Buffer import_buffer(std::span<const std::byte> descriptor, StreamRef stream) {
  const auto fields = detail::Descriptor::parse(descriptor);
  const bool is_on_gpu = fields.kind == MemoryKind::device;
  const Device origin = detail::find_exporters_gpu(fields);
  const detail::StreamUse use{stream, is_on_gpu ? origin.ordinal() : -1};
  if (stream) use.require_work("import");
  const Device user = stream ? Device{use.context().device()} : origin;
  const Device home = is_on_gpu ? origin : user;
  const MemoryAttributes attributes = detail::attributes_of(fields.kind, home, fields.numa_node);
  detail::check_peer({user}, attributes);

  const auto claim = std::make_shared<detail::Claim>(fields);
  const auto import = std::make_shared<detail::Import>(detail::Import{
      claim, detail::map_shared(fields, home, user, [&] { return claim->next_parcel(); })});
  if (const bool is_pending = claim->is_pending(); is_pending && !stream) {
    claim->await_ready();
  } else if (is_pending) {
    // The thread's end opens the gate, so an error is reported before the stream goes on.
    detail::in_background([claim, gate = detail::close_gate(use)] { claim->await_ready(); });
  }
  return Buffer::adopt(Resource{std::make_shared<detail::ImportedBlock>(attributes, import)},
                       import->block.get(), fields.size, stream);
}

}  // namespace weir
