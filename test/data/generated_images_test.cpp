#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <numbers>
#include <set>

#include "checks.h"
#include "vitpar/core/random.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

TEST_CASE("Mock images are standard normal, with every label", "[data]") {
  ImageOptions options{.mock = true, .height = 16, .classes = 3, .patch_size = 4};
  const ImageBatch batch = ImageData(options).read(Split::train, 0, 100);
  CHECK(batch.patches.sizes().vec() == std::vector<int64_t>{100, 16, 48});
  CHECK(batch.patches.mean().item<double>() == Catch::Approx(0).margin(0.03));
  CHECK(batch.patches.pow(2).mean().item<double>() == Catch::Approx(1).margin(0.04));
  CHECK(batch.patches.pow(4).mean().item<double>() == Catch::Approx(3).margin(0.3));
  const auto labels = checks::elements_of<int64_t>(batch.labels);
  CHECK(std::set(labels.begin(), labels.end()) == std::set<int64_t>{0, 1, 2});
  CHECK_FALSE(batch.patches[0].equal(batch.patches[1]));
  CHECK_FALSE(batch.patches[0][0].equal(batch.patches[0][1]));
  options.seed += 1;
  CHECK_FALSE(ImageData(options).read(Split::train, 0, 100).patches.equal(batch.patches));
}

TEST_CASE("Any cut into reads and spans gives the same patches", "[data]") {
  const bool mock = GENERATE(true, false);
  const auto depth = GENERATE(std::optional<int64_t>{}, std::optional<int64_t>{6});
  const ImageData data({.mock = mock,
                        .shapes = !mock,
                        .height = 9,
                        .width = 12,
                        .depth = depth,
                        .channels = 2,
                        .patch_size = 3});
  const ImageBatch whole = data.read(Split::train, 0, 24);
  const int64_t patches = depth ? 24 : 12;
  const Random random(4, "cuts");
  for (int64_t first = 0; first < 20; ++first) {
    const auto count = static_cast<int64_t>(random.bits(first, 0) % 5);
    const auto cut = static_cast<int64_t>(random.bits(first, 1) % (patches + 1));
    const ImageBatch part = data.read(Split::train, first, count, {{cut, patches}, {0, cut}});
    CHECK(part.patches.equal(whole.patches.narrow(0, first, count).roll({-cut}, {1})));
    CHECK(part.labels.equal(whole.labels.narrow(0, first, count)));
  }
  CHECK_THROWS_AS(data.read(Split::train, 0, 1, {{0, patches + 1}}), InputError);
  CHECK_THROWS_AS(data.read(Split::train, 0, 1, {{2, 1}}), InputError);
}

TEST_CASE("One patch of a volume too large for memory is made alone", "[data]") {
  const bool mock = GENERATE(true, false);
  const ImageData data({.mock = mock,
                        .shapes = !mock,
                        .height = 16384,
                        .depth = 16384,
                        .channels = 1,
                        .patch_size = 8});
  const int64_t patches = int64_t{1} << 33;
  REQUIRE(data.geometry().patch_count == patches);
  CHECK(data.read(Split::valid, 0, 2, {{patches - 1, patches}}).patches.sizes().vec() ==
        std::vector<int64_t>{2, 1, 512});
}

TEST_CASE("Each shape fills its share of its bounding box", "[data]") {
  constexpr double kPi = std::numbers::pi;
  const bool solid = GENERATE(false, true);
  // Disc, ring, square, triangle and cross.
  const auto shares = solid ? std::array{kPi / 6, kPi / 6 * (1 - 0.216), 1.0, 1.0 / 3, 10.0 / 64}
                            : std::array{kPi / 4, kPi / 4 * (1 - 0.36), 1.0, 0.5, 7.0 / 16};
  const int64_t side = solid ? 64 : 256;
  const ImageData data({.shapes = true,
                        .height = side,
                        .depth = solid ? std::optional(side) : std::nullopt,
                        .mean = {0.5},
                        .stddev = {1},
                        .patch_size = side});
  const ImageBatch batch = data.read(Split::valid, 0, 25);
  const auto labels = checks::elements_of<int64_t>(batch.labels);
  CHECK(std::set(labels.begin(), labels.end()).size() == 5);
  for (int64_t i = 0; i < 25; ++i) {
    const at::Tensor bright = batch.patches[i].gt(0).view({-1, side});
    const auto across = bright.any(0).sum().item<double>();
    CAPTURE(solid, labels[i], across);
    CHECK(bright.sum().item<double>() / std::pow(across, solid ? 3 : 2) ==
          Catch::Approx(shares.at(labels[i])).epsilon(solid ? 0.2 : 0.04));
  }
}

TEST_CASE("Shapes are normalised alike for every seed and patch size", "[data]") {
  const ImageData data({.shapes = true, .patch_size = 7});
  const ImageData other({.shapes = true, .patch_size = 4, .seed = 9});
  CHECK(data.geometry().extent == std::vector<int64_t>{28, 28});
  CHECK(data.mean() == other.mean());
  CHECK(data.stddev() == other.stddev());
  const at::Tensor patches = data.read(Split::valid, 0, 1000).patches;
  CHECK(patches.mean().item<double>() == Catch::Approx(0).margin(0.04));
  CHECK(patches.std().item<double>() == Catch::Approx(1).margin(0.04));
}

TEST_CASE("Impossible generated images are refused", "[data]") {
  const auto refusal = [](const ImageOptions& options) {
    return checks::refusal([&] { ImageData{options}; });
  };
  CHECK_THAT(refusal({}), checks::says("exactly one"));
  CHECK_THAT(refusal({.mock = true, .shapes = true}), checks::says("exactly one"));
  CHECK_THAT(refusal({.mock = true, .patch_size = 0}), checks::says("--patch-dim 0"));
  CHECK_THAT(refusal({.mock = true, .classes = -1}), checks::says("--num-classes -1"));
  CHECK_THAT(refusal({.mock = true, .height = 1LL << 40}), checks::says("too large"));
  CHECK_THAT(refusal({.shapes = true, .classes = 10}), checks::says("5 kinds"));
  CHECK_THAT(refusal({.shapes = true, .max_train_samples = 0}), checks::says("samples 0"));
}

}  // namespace
}  // namespace vitpar::data
