#include "vitpar/data/order.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "vitpar/data/split.h"

namespace vitpar::data {
namespace {

std::vector<int64_t> items_of(const SampleOrder& order, int64_t first, int64_t count) {
  std::vector<int64_t> items;
  for (int64_t sample = first; sample < first + count; ++sample) {
    items.push_back(order(sample));
  }
  return items;
}

// The begin and end of each split in turn.
std::vector<int64_t> ranges_of(std::string_view text, int64_t count) {
  std::vector<int64_t> bounds;
  for (const Split split : kSplits) {
    const Span range = SplitWeights(text).range(split, count);
    bounds.push_back(range.begin);
    bounds.push_back(range.end);
  }
  return bounds;
}

TEST_CASE("Split boundaries round half to even", "[data]") {
  using Bounds = std::vector<int64_t>;
  CHECK(ranges_of("969,30,1", 1000) == Bounds{0, 969, 969, 999, 999, 1000});
  CHECK(ranges_of("1,2,1", 10) == Bounds{0, 2, 2, 8, 8, 10});  // 2.5 and 7.5
  CHECK(ranges_of("0.9, 0.1", 50) == Bounds{0, 45, 45, 50, 50, 50});
  CHECK(ranges_of("3/0/1", 8) == Bounds{0, 6, 6, 6, 6, 8});
  CHECK(ranges_of("1,1", 1LL << 41)[1] == 1LL << 40);
  CHECK_FALSE(SplitWeights("3,0,1").has(Split::valid));
  CHECK(SplitWeights("3,0,1").has(Split::test));
}

TEST_CASE("A split that is not one to three weights is refused", "[data]") {
  const char* text = GENERATE("", "0,0,0", "1,1,1,1", "9,-1", "9,,1", "9,", "90 10", "90%,10%",
                              "nan", "inf,1", "1e999");
  CAPTURE(text);
  CHECK_THROWS_AS(SplitWeights(text), InputError);
}

TEST_CASE("Every epoch has each item once", "[data]") {
  const int64_t size = GENERATE(1, 2, 3, 63, 64, 65, 256, 257, 1000, 4097);
  std::vector<int64_t> all(size);
  std::iota(all.begin(), all.end(), 0);
  for (const Split split : kSplits) {
    for (const int64_t epoch : {0LL, 1LL, 1LL << 40}) {
      auto items = items_of(SampleOrder(size, size + 7, split), epoch * size, size);
      std::ranges::sort(items);
      REQUIRE(items == all);
    }
  }
}

TEST_CASE("Only the train split is shuffled anew in each epoch", "[data]") {
  const SampleOrder train(100, 1, Split::train);
  const SampleOrder valid(100, 1, Split::valid);
  CHECK(items_of(train, 0, 100) != items_of(train, 100, 100));
  CHECK(items_of(train, 0, 100) != items_of(SampleOrder(100, 2, Split::train), 0, 100));
  CHECK(items_of(valid, 0, 100) == items_of(valid, 100, 100));
  CHECK_THROWS_AS(train(-1), InputError);
  CHECK_THROWS_AS(SampleOrder(0, 1, Split::train), InputError);
}

TEST_CASE("The first samples are spread over the whole split", "[data]") {
  const int64_t size = GENERATE(10'000LL, 5'000'000'000'000LL);
  std::vector<int> tenths(10);
  for (const int64_t item : items_of(SampleOrder(size, 3, Split::valid), 0, 2000)) {
    ++tenths.at(item / (size / 10));
  }
  CHECK(std::ranges::min(tenths) > 150);  // 200 expected, with a deviation of 13
  CHECK(std::ranges::max(tenths) < 250);
}

TEST_CASE("A tiny set comes in every order", "[data]") {
  const SampleOrder order(4, 5, Split::train);
  std::set<std::vector<int64_t>> seen;
  for (int64_t epoch = 0; epoch < 400; ++epoch) {
    seen.insert(items_of(order, 4 * epoch, 4));
  }
  CHECK(seen.size() == 24);
}

}  // namespace
}  // namespace vitpar::data
