// Runs a target on its seeds, and on the same random changes to them every time.
#include <cstdint>
#include <cstdio>

#include "fuzz/target.hpp"

namespace {

std::size_t below(std::size_t bound) {
  static std::uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (state >> 33U) % bound;
}

void mutate(std::string& input, const std::string& donor) {
  const std::size_t at = below(input.size() + 1);
  const std::size_t how = below(4);
  if (how == 0) input.erase(at, below(12));
  if (how == 1) input.replace(at, 1, 1, static_cast<char>(below(256)));
  if (how == 2) input.insert(at, donor, below(donor.size()), below(40));
  if (how == 3) input.insert(at, below(24), donor[below(donor.size())]);
}

}  // namespace

/// The argument, if there is one, is the number of rounds.
int main(int count, char** arguments) {
  using weir::fuzz::require;
  const int rounds = count > 1 ? std::stoi(arguments[1]) : 10'000;
  const std::vector<std::string> seeds = weir::fuzz::seeds();
  std::string input;
  try {
    for (const std::string& seed : seeds)
      require(weir::fuzz::accepts(input = seed), "a seed is valid");
    int accepted = 0;
    for (int round = 0; round < rounds; ++round) {
      input = seeds[below(seeds.size())];
      for (std::size_t left = 1 + below(3); left != 0; --left)
        mutate(input, seeds[below(seeds.size())]);
      if (weir::fuzz::accepts(input)) ++accepted;
    }
    std::printf("%d of %d inputs were accepted\n", accepted, rounds);
    require(accepted != 0 && accepted != rounds, "some inputs are accepted, and some are refused");
  } catch (const std::exception& error) {
    std::printf("This does not hold: %s\nThe input, in hexadecimal: ", error.what());
    for (const unsigned char byte : input) std::printf("%02x", byte);
    return 1;
  }
}
