#include "buffers/sharing/server.hpp"

#include <unordered_map>
#include <utility>

#include "buffers/sharing/offer.hpp"
#include "buffers/sharing/threads.hpp"
#include "buffers/sharing/version1.hpp"

namespace weir::detail {
namespace {

/// One importer's claims. This never calls the driver, which may hold a call up behind a stream
/// that is waiting for this very importer.
class ClaimSession {
 public:
  explicit ClaimSession(Socket peer) : channel_{std::make_shared<Channel>(std::move(peer))} {}

  void serve() {
    accept_importer(channel_);
    while (const std::optional<Message> message = channel_->receive()) {
      reporting([&] { handle(*message); });
    }
    if (!claims_.empty()) channel_->socket().outlive_peer();
    for (auto& [number, claim] : claims_) reporting([&claim = claim] { end(std::move(claim)); });
  }

 private:
  void handle(const Message& message) {
    const auto found = claims_.find(message.value);
    if (found == claims_.end()) {
      if (message.type == Message::Type::hello) begin(message.value, message.bytes);
    } else if (message.type == Message::Type::done) {
      found->second.offer->importers->finish(found->second.entry);
    } else if (message.type == Message::Type::goodbye) {
      end(std::move(claims_.extract(found).mapped()));
    }
  }

  void begin(std::uint64_t number, const Descriptor::Bytes& descriptor) {
    const auto tell = [channel = channel_, number](Message::Type news) {
      channel->post({news, number});
    };
    Admission admitted = admit(descriptor, tell);
    if (!admitted.offer) return tell(Message::Type::unknown);
    const Admission& claim = claims_[number] = std::move(admitted);
    const std::span<const Part> parts = claim.offer->source.parts();
    for (std::size_t sent = 0; sent < parts.size(); sent += Message::most_parts) {
      Message message = Message::listing(Message::Type::parts, parts.subspan(sent));
      message.value = number;
      channel_->post(message);
    }
    claim.offer->importers->brief(claim.entry);
  }

  static void end(Admission claim) {
    claim.offer->importers->finish(claim.entry);
    hand_off([claim = std::move(claim)]() mutable { claim.end(); });
  }

  std::shared_ptr<Channel> channel_;
  std::unordered_map<std::uint64_t, Admission> claims_;
};

void serve_connection(Socket peer) {
  std::optional<Message> message = peer.receive(Socket::patience_ms);
  if (!message) return;
  if (message->type == Message::Type::hello) return serve_version1(peer, message->bytes);
  if (message->type == Message::Type::claims) return ClaimSession{std::move(peer)}.serve();
  for (; message && message->type == Message::Type::files; message = peer.receive(-1)) {
    send_files(peer, message->listed());
  }
}

void accept_connection(const Socket& listener) {
  std::optional<Socket> socket = listener.accept();
  if (!socket) return;
  in_background([peer = std::make_shared<Socket>(std::move(*socket))] {
    serve_connection(std::move(*peer));
  });
}

}  // namespace

const Id& start_server() {
  static const Id name = [] {
    const Id made = random_id();
    in_background([listener = std::make_shared<Socket>(Socket::listen(made))] {
      for (;;) reporting([&] { accept_connection(*listener); });
    });
    return made;
  }();
  return name;
}

}  // namespace weir::detail
