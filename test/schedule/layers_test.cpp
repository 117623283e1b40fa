#include "vitpar/schedule/layers.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <numeric>

#include "vitpar/core/error.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::schedule {

TEST_CASE("spare layers go to the last stage but one, and from there to the front", "[schedule]") {
  using Counts = std::vector<int64_t>;
  const auto four = placement(Kind::one_f_one_b, 4);
  CHECK(distribute_layers(30, four) == Counts{7, 8, 8, 7});
  CHECK(distribute_layers(5, four) == Counts{1, 1, 2, 1});
  CHECK(distribute_layers(2, four) == Counts{0, 1, 1, 0});
  CHECK(distribute_layers(12, four, {.last_layers = 1}) == Counts{3, 4, 4, 1});
  CHECK(distribute_layers(12, four, {.last_extra = 3.5}) == Counts{4, 4, 4, 0});
  CHECK(distribute_layers(12, four, {.first_extra = 2, .last_extra = 2}) == Counts{2, 4, 4, 2});
  CHECK(distribute_layers(8, placement(Kind::zb_v, 2), {.last_extra = 4}) == Counts{1, 3, 3, 1});
  CHECK_THROWS_AS(distribute_layers(1, four), InputError);
  CHECK_THROWS_AS(distribute_layers(5, four, {.last_layers = 4}), InputError);
}

TEST_CASE("every layer is placed, and ranks differ by one at most", "[schedule]") {
  for (const Kind kind : {Kind::gpipe, Kind::interleaved, Kind::zb_v}) {
    for (int ranks = 1; ranks <= 8; ++ranks) {
      const auto rank_of_stage = placement(kind, ranks, 3);
      for (int64_t layers = std::ssize(rank_of_stage); layers < 60; ++layers) {
        const auto counts = distribute_layers(layers, rank_of_stage);
        std::vector<int64_t> by_rank(ranks);
        for (size_t stage = 0; stage < counts.size(); ++stage) {
          by_rank[rank_of_stage[stage]] += counts[stage];
        }
        CAPTURE(name_of(kind), ranks, layers);
        CHECK((std::reduce(counts.begin(), counts.end()) == layers &&
               std::ranges::min(counts) > 0 &&
               std::ranges::max(by_rank) - std::ranges::min(by_rank) <= 1));
      }
    }
  }
}

}  // namespace vitpar::schedule
