#include "buffers/sharing/claim.hpp"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <unordered_map>

#include "buffers/sharing/imported_pages.hpp"
#include "buffers/sharing/socket.hpp"
#include "buffers/sharing/threads.hpp"
#include "buffers/sharing/version1.hpp"

namespace weir::detail {
namespace {

/// The connection for all claims on one exporter. Its thread, which never calls the driver, lasts
/// until the exporter is gone.
class ExporterLink {
 public:
  /// Null if the exporter hangs up, as one does that speaks only version 1.
  static std::shared_ptr<ExporterLink> to(const Id& exporter) {
    static auto* const all = new Table;
    std::unique_lock lock{all->mutex};
    if (const auto found = all->by_exporter.find(exporter); found != all->by_exporter.end()) {
      found->second->channel_.socket().require_same_user();
      return found->second;
    }
    lock.unlock();
    Socket socket = Socket::connect(exporter);
    socket.send({Message::Type::claims});
    if (!socket.await(Socket::patience_ms)) require_answer({});
    if (!socket.receive(0)) return nullptr;
    const auto link = std::make_shared<ExporterLink>(std::move(socket));
    lock.lock();
    if (!all->by_exporter.contains(exporter)) {
      in_background([link, exporter] {
        link->listen();
        const std::lock_guard again{all->mutex};
        all->by_exporter.erase(exporter);
      });
    }
    return all->by_exporter.emplace(exporter, link).first->second;
  }

  explicit ExporterLink(Socket socket) : channel_{std::move(socket)} {}

  /// Returns the number of a new claim, which must be ended.
  std::uint64_t begin() {
    const std::lock_guard lock{mutex_};
    claims_.try_emplace(++last_number_);
    return last_number_;
  }

  /// Presents the descriptor, and returns its block's parts.
  std::vector<Part> ask(std::uint64_t number, const Descriptor& descriptor) {
    channel_.post({.type = Message::Type::hello, .value = number, .bytes = descriptor.encode()});
    std::unique_lock lock{mutex_};
    State& state = claims_.at(number);
    changed_.wait_for(lock, std::chrono::milliseconds{Socket::patience_ms},
                      [&] { return state.news || is_gone_; });
    require_answer(state.news ? std::optional{Message{*state.news}} : std::nullopt);
    return std::move(state.parts);
  }

  bool is_pending(std::uint64_t number) {
    const std::lock_guard lock{mutex_};
    return is_pending(claims_.at(number));
  }

  void await_ready(std::uint64_t number) {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return !is_pending(claims_.at(number)); });
  }

  void keep_until_ready(std::uint64_t number, const std::shared_ptr<const void>& kept) {
    const std::lock_guard lock{mutex_};
    if (State& state = claims_.at(number); is_pending(state)) state.kept = kept;
  }

  void say_done(std::uint64_t number) noexcept { channel_.post({Message::Type::done, number}); }

  void end(std::uint64_t number) noexcept {
    channel_.post({Message::Type::goodbye, number});
    const std::lock_guard lock{mutex_};
    claims_.erase(number);
  }

  /// Call it before asking for the page's file, so that no withdrawal is missed.
  void expect_page(std::uint64_t id) {
    const std::lock_guard lock{mutex_};
    if (!is_gone_) pages_.try_emplace(id);
  }

  /// It keeps only a page that is still expected. Null ends the expectation.
  void keep_page(std::uint64_t id, const PageRef& page) {
    const std::lock_guard lock{mutex_};
    const auto found = pages_.find(id);
    if (found == pages_.end() || found->second) return;
    found->second = page;
    if (!page) pages_.erase(found);
  }

 private:
  using Pages = std::unordered_map<std::uint64_t, PageRef>;
  struct Table {
    std::mutex mutex;
    std::map<Id, std::shared_ptr<ExporterLink>> by_exporter;
  };
  struct State {
    std::vector<Part> parts;
    /// Empty until all parts have come.
    std::optional<Message::Type> news;
    std::shared_ptr<const void> kept;
  };

  [[nodiscard]] bool is_pending(const State& state) const {
    if (state.news == Message::Type::pending && !is_gone_) return true;
    require_ready(state.news.value_or(Message::Type{}));
    return false;
  }

  void listen() {
    while (const std::optional<Message> message = channel_.receive()) {
      reporting([&] {
        if (message->type == Message::Type::withdrawn) return withdraw(message->listed());
        if (const std::shared_ptr<const void> kept = take(*message))
          report_before_opening(message->type);
      });
    }
    std::vector<std::shared_ptr<const void>> kept;
    Pages pages;
    {
      const std::lock_guard lock{mutex_};
      is_gone_ = true;
      pages.swap(pages_);
      changed_.notify_all();
      for (auto& [number, state] : claims_) {
        if (state.kept) kept.push_back(std::move(state.kept));
      }
    }
    for (std::size_t i = 0; i < kept.size(); ++i) report_before_opening({});
    reporting([&] { release(std::move(pages)); });
  }

  void withdraw(std::span<const Part> parts) {
    Pages pages;
    {
      const std::lock_guard lock{mutex_};
      for (const Part& part : parts) pages.insert(pages_.extract(part.id));
    }
    release(std::move(pages));
  }

  /// On another thread, since that calls the driver.
  static void release(Pages pages) {
    if (!pages.empty()) hand_off([pages = std::move(pages)]() mutable { pages.clear(); });
  }

  /// Returns what was kept for this news, to be dropped with no lock held.
  std::shared_ptr<const void> take(const Message& message) {
    const std::lock_guard lock{mutex_};
    const auto found = claims_.find(message.value);
    if (found == claims_.end()) return nullptr;
    State& state = found->second;
    if (message.type == Message::Type::parts) {
      for (const Part& part : message.listed()) state.parts.push_back(part);
      return nullptr;
    }
    state.news = message.type;
    changed_.notify_all();
    return std::move(state.kept);
  }

  Channel channel_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::unordered_map<std::uint64_t, State> claims_;
  Pages pages_;
  std::uint64_t last_number_ = 0;
  bool is_gone_ = false;
};

class LinkedClaim final : public Claim {
 public:
  LinkedClaim(std::shared_ptr<ExporterLink> link, const Descriptor& descriptor)
      : link_{std::move(link)}, descriptor_{descriptor} {}
  ~LinkedClaim() override { link_->end(number_); }

  MappedParts map(const MemoryAttributes& memory, Device user) override {
    return map_parts(descriptor_, link_->ask(number_, descriptor_), memory, user);
  }
  bool is_pending() override { return link_->is_pending(number_); }
  void await_ready() override { link_->await_ready(number_); }
  void open_when_ready(Gate gate) override {
    link_->keep_until_ready(number_, std::make_shared<std::pair<std::shared_ptr<Claim>, Gate>>(
                                         shared_from_this(), std::move(gate)));
  }
  void say_done() noexcept override { link_->say_done(number_); }

 private:
  std::shared_ptr<ExporterLink> link_;
  Descriptor descriptor_;
  std::uint64_t number_ = link_->begin();
};

}  // namespace

std::shared_ptr<Claim> claim_block(const Descriptor& descriptor) {
  std::shared_ptr<ExporterLink> link = ExporterLink::to(descriptor.exporter);
  if (!link) return claim_in_version1(descriptor);
  return std::make_shared<LinkedClaim>(std::move(link), descriptor);
}

MappedParts map_lasting_parts(const Descriptor& descriptor, std::span<const Part> parts,
                              const MemoryAttributes& memory, Device user) {
  const Id& exporter = descriptor.exporter;
  const auto is_imported = [&](const Part& part) { return find_page(exporter, part) != nullptr; };
  // Imported pages need no exporter, which may be gone.
  const auto link = std::ranges::all_of(parts, is_imported) ? nullptr : ExporterLink::to(exporter);
  if (!link) return map_parts(descriptor, parts, memory, user);
  const absl::Cleanup keep = [&] {
    reporting([&] {
      for (const Part& part : parts) link->keep_page(part.id, find_page(exporter, part));
    });
  };
  for (const Part& part : parts) {
    if (!is_imported(part)) link->expect_page(part.id);
  }
  return map_parts(descriptor, parts, memory, user);
}

void report_before_opening(Message::Type news) noexcept {
  if (news == Message::Type::ready) return;
  // A slow handler costs this thread one wait, and not one for each of its gates.
  thread_local std::future<void> last_report;
  reporting([news] {
    const bool is_behind = last_report.valid() && last_report.wait_for(std::chrono::seconds{0}) !=
                                                      std::future_status::ready;
    const auto told = std::make_shared<std::promise<void>>();
    last_report = told->get_future();
    hand_off([news, told] {
      reporting([news] { require_ready(news); });
      told->set_value();
    });
    if (!is_behind) last_report.wait_for(std::chrono::seconds{1});
  });
}

}  // namespace weir::detail
