#include "buffers/sharing/offer.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace weir::detail {
namespace {

struct OpenOffers {
  static OpenOffers& get() {
    static auto* const offers = new OpenOffers;
    return *offers;
  }

  std::mutex mutex;
  /// By the whole descriptor, so one that differs in any field is refused.
  std::map<Descriptor::Bytes, std::shared_ptr<const Offer>> by_descriptor;
};

}  // namespace

Importers::Entry Importers::join(Tell tell) {
  const std::lock_guard lock{mutex_};
  return members_.insert(members_.end(), {std::move(tell)});
}

void Importers::brief(Entry entry) {
  const std::lock_guard lock{mutex_};
  entry->awaits_outcome = news_ == Message::Type::pending;
  entry->tell(news_);
}

void Importers::finish(Entry entry) {
  const std::lock_guard lock{mutex_};
  entry->is_done = true;
  entry->gates.clear();
}

void Importers::leave(Entry entry) {
  const std::lock_guard lock{mutex_};
  members_.erase(entry);
}

void Importers::announce(Outcome outcome) noexcept {
  const std::lock_guard lock{mutex_};
  news_ = outcome == Outcome::finished ? Message::Type::ready : Message::Type::faulted;
  for (const Member& member : members_) {
    if (member.awaits_outcome) member.tell(news_);
  }
}

void Importers::hold(const Gate& gate) {
  const std::lock_guard lock{mutex_};
  for (Member& member : members_) {
    if (!member.is_done) member.gates.push_back(gate);
  }
}

bool Importers::is_working() const {
  const std::lock_guard lock{mutex_};
  return !std::ranges::all_of(members_, &Member::is_done);
}

std::size_t Importers::size() const {
  const std::lock_guard lock{mutex_};
  return members_.size();
}

Descriptor::Bytes publish(const Id& exporter, std::shared_ptr<const Offer> offer) {
  Descriptor descriptor = offer->source.descriptor();
  descriptor.exporter = exporter;
  descriptor.token = random_id();
  OpenOffers& offers = OpenOffers::get();
  const std::lock_guard lock{offers.mutex};
  return offers.by_descriptor.emplace(descriptor.encode(), std::move(offer)).first->first;
}

void withdraw(const Descriptor::Bytes& descriptor) noexcept {
  OpenOffers& offers = OpenOffers::get();
  std::unique_lock lock{offers.mutex};
  const auto removed = offers.by_descriptor.extract(descriptor);
  lock.unlock();  // Dropping it may free the block.
}

Admission admit(const Descriptor::Bytes& descriptor, Importers::Tell tell) {
  OpenOffers& offers = OpenOffers::get();
  // It joins under the lock, so that an Export that has been closed gains no importer.
  const std::lock_guard lock{offers.mutex};
  const auto found = offers.by_descriptor.find(descriptor);
  if (found == offers.by_descriptor.end()) return {};
  const auto entry = found->second->importers->join(std::move(tell));
  return {found->second, entry};
}

void Admission::end() {
  const std::shared_ptr<Importers> importers = offer->importers;
  offer.reset();
  importers->leave(entry);
}

}  // namespace weir::detail
