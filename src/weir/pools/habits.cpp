#include <weir/pools/habits.hpp>

#include <algorithm>

namespace weir::detail {

std::span<Habits::Place> Habits::places(std::size_t size) noexcept {
  const auto found = habits_.find(key_for(size));
  if (found == habits_.end()) return {};
  return {found->second.places.data(), found->second.places.size()};
}

std::vector<Habits::Claim> Habits::claims(std::size_t size, std::span<const Range> holes) const {
  std::vector<Claim> all;
  const auto found = habits_.find(key_for(size));
  if (found == habits_.end()) return all;
  const Habit& habit = found->second;
  for (auto number = std::max(habit.first_turn, first_turn_); number < habit.end_turn; ++number) {
    const Turn& turn = turns_[number - first_turn_];
    for (const Range& part : turn.parts) {
      for (auto hole = std::ranges::upper_bound(holes, part.start, {}, &Range::end);
           hole != holes.end() && hole->start < part.end; ++hole) {
        const Range both{std::max(hole->start, part.start), std::min(hole->end, part.end)};
        all.push_back({both, turn.lasted});
      }
    }
  }
  return all;
}

bool Habits::allocated(Place place, const Ranges& parts) {
  freed(place.address);  // if its last block was freed on another stream
  const std::size_t size = total_size(parts);
  const Key key = key_for(size);
  auto& places = habits_[key].places;
  if (std::ranges::count(places, place.address, &Place::address) == 0) {
    if (places.size() == most_places) places.erase(places.begin());
    places.push_back(place);
  }
  if (size < least_counted) {
    ++small_requests_;
  } else {
    turns_.push_back({parts});
    for (; turns_.size() > most_turns; ++first_turn_) turns_.pop_front();
    live_bytes_ += size;
    small_requests_ = 0;
  }
  live_.emplace(place.address, Live{key, next_turn()});
  return std::max(habits_.size(), live_.size()) < most_habits;
}

void Habits::freed(Address address) noexcept {
  const auto found = live_.find(address);
  if (found == live_.end()) return;
  const auto [key, first] = found->second;
  live_.erase(found);
  Habit& habit = habits_.find(key)->second;
  habit.first_turn = first;
  habit.end_turn = next_turn();
  const std::size_t size = std::get<0>(key);
  if (size < least_counted) return;
  live_bytes_ -= size;
  small_requests_ = 0;
  if (first > first_turn_) {
    turns_[first - 1 - first_turn_].lasted = static_cast<std::uint32_t>(next_turn() - first + 1);
  }
}

}  // namespace weir::detail
