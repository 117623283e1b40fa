// Padded patches, images without labels, a subset of the train split, augmentation and mixing.

#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "checks.h"
#include "image_files.h"
#include "support/scratch.h"
#include "vitpar/data/images.h"
#include "vitpar/data/mixing.h"
#include "vitpar/models/patchify.h"

namespace vitpar::data {
namespace {

at::Tensor random_bytes(at::IntArrayRef shape) {
  return test::noise("bytes", shape).cpu().mul(1e4).remainder(256).to(at::kByte);
}

// With these options, `read` gives a pixel's level from 0 to 255.
ImageOptions levels_of(const test::Scratch& scratch) {
  return {.folder = scratch.path(),
          .mean = {0},
          .stddev = {1.0 / 255},
          .patch_size = 1,
          .needs_labels = false};
}

void write_flat_picture(const test::Scratch& scratch, const std::string& name, int level) {
  scratch.write(name, checks::png_bytes(at::full({2, 2, 1}, level, at::kByte)));
}

// The first pixel of each image of an epoch.
std::multiset<int> first_levels(const ImageData& images, Split split = Split::train) {
  const auto patches = images.read(split, 0, images.size(split)).patches;
  const auto levels =
      checks::elements_of<int>(patches.flatten(1).select(1, 0).round().to(at::kInt));
  return {levels.begin(), levels.end()};
}

TEST_CASE("Patches that do not divide an image are padded as patchify pads", "[data][device]") {
  using Sides = std::vector<int64_t>;
  const auto [shape, patch] = GENERATE(table<Sides, Sides>({{{3, 7, 10, 3}, {3, 4}},
                                                            {{3, 8, 5, 3}, {2, 9}},
                                                            {{3, 8, 9, 3}, {2, 3}},
                                                            {{3, 5, 6, 7, 3}, {2, 4, 3}}}));
  const test::Scratch scratch;
  const auto pixels = random_bytes(shape);
  scratch.write("train_images.npy", checks::npy_bytes(pixels, "|u1"));
  const ImageData images({.folder = scratch.path(),
                          .mean = {0.4},
                          .stddev = {0.2},
                          .patch_size = patch,
                          .needs_labels = false});
  const auto all = images.read(Split::train, 0, 3).patches;
  for (int64_t i = 0; i < 3; ++i) {
    const auto image = pixels[images.item_of(Split::train, i)].unsqueeze(0).movedim(-1, 1);
    const auto expected = models::patchify((image / 255.0 - 0.4) / 0.2, patch)[0];
    CHECK(test::error(all[i], expected) < 1e-6);
  }
  const std::vector<Span> some{{all.size(1) - 2, all.size(1)}, {1, 2}};
  const auto expected = all.index_select(1, patch_numbers(some));
  CHECK(images.read(Split::train, 0, 3, some).patches.equal(expected));
  const auto bytes = images.read_compact(Split::train, 0, 3, some).patches;
  REQUIRE(bytes.scalar_type() == at::kByte);
  const PixelNormaliser normalise(images, test::device());
  CHECK(normalise(bytes.to(test::device()), patch_numbers(some).to(test::device()))
            .cpu()
            .equal(expected));
}

TEST_CASE("Images that need no labels may lie at any depth", "[data]") {
  const test::Scratch scratch;
  write_flat_picture(scratch, "top.png", 1);
  write_flat_picture(scratch, "a/b/deep.png", 2);
  auto options = levels_of(scratch);
  CHECK(first_levels(ImageData(options)) == std::multiset{1, 2});
  CHECK(ImageData(options).geometry().classes == 0);
  write_flat_picture(scratch, "val/loose.png", 3);
  CHECK_THAT(checks::refusal([&] { ImageData{options}; }), checks::says("no folder named train"));

  write_flat_picture(scratch, "train/loose.png", 4);
  write_flat_picture(scratch, "train/cat/0.png", 5);
  write_flat_picture(scratch, "val/dog/0.png", 6);
  CHECK(first_levels(ImageData(options)) == std::multiset{4, 5});
  CHECK(first_levels(ImageData(options), Split::valid) == std::multiset{3, 6});
}

TEST_CASE("The first train samples come in turn from classes that are stored apart", "[data]") {
  const test::Scratch scratch;
  auto options = levels_of(scratch);
  options.needs_labels = true;
  options.max_train_samples = 5;
  std::multiset expected{10, 11, 20, 30, 31};
  const auto levels = at::tensor({10, 11, 12, 13, 20, 30, 31, 32}).to(at::kByte);
  if (const int kind = GENERATE(0, 1, 2, 3); kind < 2) {
    options.needs_labels = kind == 0;
    for (const uint8_t level : checks::elements_of<uint8_t>(levels)) {
      write_flat_picture(scratch, concat("train/", level / 10, "/", int{level}, ".png"), level);
    }
  } else {
    const auto labels = kind == 2 ? at::floor_divide(levels, 10) : levels.remainder(2);
    scratch.write("train_images.npy", checks::npy_bytes(levels.view({-1, 1, 1}), "|u1"));
    scratch.write("train_labels.npy", checks::npy_bytes(labels, "|u1"));
    expected = kind == 2 ? expected : std::multiset{10, 11, 12, 13, 20};
  }
  const ImageData first(options);
  CHECK(first_levels(first) == expected);
  options.mean = {};
  CHECK_THAT(ImageData(options).mean()[0] * 255 * 5,
             test::WithinRel(std::reduce(expected.begin(), expected.end(), 0.0), 1e-6));
  options.max_train_samples = 9;
  const ImageData all(options);
  options.max_train_samples = std::nullopt;
  CHECK(all.size(Split::train) == 8);
  CHECK(all.fingerprint() == ImageData(options).fingerprint());
  CHECK(all.fingerprint() != first.fingerprint());
}

TEST_CASE("Flips, resized crops and RandAugment change train images as they say", "[data]") {
  const test::Scratch scratch;
  auto pixels = random_bytes({1, 8, 40});
  auto options = levels_of(scratch);
  const auto samples = [&](int64_t count) {
    scratch.write("train_images.npy", checks::npy_bytes(pixels, "|u1"));
    scratch.write("valid_images.npy", checks::npy_bytes(pixels, "|u1"));
    const ImageData images(options);
    CHECK(test::error(images.read(Split::valid, 0, 1).patches.view_as(pixels), pixels) < 1e-6);
    return images.read(Split::train, 0, count).patches.round().view({count, 8, 40});
  };
  const auto matches = [](const at::Tensor& shown, const at::Tensor& image) {
    return (shown - image).abs().amax({1, 2}).le(0.501).sum().item<int64_t>();
  };

  options.augment = Augment::flip;
  auto shown = samples(64);
  CHECK(matches(shown, pixels) + matches(shown, pixels.flip(2)) == 64);
  CHECK(std::abs(matches(shown, pixels) - 32) < 16);

  // torchvision's operations, at half of their range.
  options.augment = Augment::none;
  options.rand_augment = {1, 15};
  shown = samples(400);
  for (const auto& image :
       {pixels.bitwise_and(0xFC), at::where(pixels.ge(128), 255 - pixels, pixels), pixels * 0.55,
        (pixels * 1.45).clamp_max(255), at::constant_pad_nd(pixels, {9, -9})}) {
    CHECK(matches(shown, image) > 4);
  }
  options.rand_augment = {2, 15};  // two of the 14 operations leave a grey image as it is
  CHECK(matches(samples(400), pixels) < matches(shown, pixels) / 2);

  // A crop of a ramp is a flatter ramp, and nothing else changes it.
  pixels = at::arange(0, 240, 6).expand({1, 8, 40}).to(at::kByte);
  options.rand_augment = {};
  options.augment = Augment::resized_crop;
  shown = samples(64);
  const auto rise = shown.select(2, 37) - shown.select(2, 2);
  CHECK((shown.amax(1) - shown.amin(1)).max().item<double>() <= 1);
  CHECK((rise.min().item<double>() < -150 && rise.max().item<double>() > 150));
  CHECK(rise.abs().min().item<double>() < 100);
  CHECK(rise.abs().max().item<double>() <= 211);
}

TEST_CASE("Mixup's shares follow their Beta distribution", "[data]") {
  constexpr int64_t kSteps = 4000;
  const auto shares_for = [](double alpha) {
    std::vector<double> shares;
    shares.reserve(kSteps);
    for (int64_t step = 0; step < kSteps; ++step) {
      shares.push_back(draw_mix({.mixup_alpha = alpha}, {8, 8}, step).share);
    }
    return std::get<0>(at::tensor(shares, at::kDouble).sort());
  };
  // Kolmogorov's test at the level 0.001, where the distribution function has a closed form.
  const auto is_uniform = [](const at::Tensor& values) {
    return (values - at::linspace(0, 1, kSteps)).abs().max().item<double>() <
           1.95 / std::sqrt(kSteps);
  };
  CHECK(is_uniform(shares_for(0.5).sqrt().asin() * 2 / std::numbers::pi));
  CHECK(is_uniform(shares_for(1)));
  const auto x = shares_for(2);
  CHECK(is_uniform(x * x * (3 - 2 * x)));
  for (const double alpha : {1e-320, 1e-3, 0.2, 1000.0}) {
    CHECK_THAT(shares_for(alpha).var().item<double>(),
               test::WithinRel(0.25 / (2 * alpha + 1), 0.1));
  }
}

TEST_CASE("CutMix pastes a box into any patches, and its share is what is left", "[data]") {
  const auto grid = GENERATE(PatchGrid({9, 14}, {4, 3}), PatchGrid({5, 6, 7}, {2, 3, 4}));
  auto shape = grid.extent;
  shape.insert(shape.begin(), 1);
  shape.push_back(2);
  const auto own = test::noise("own", shape, at::kFloat).cpu(), other = own + 100;
  const std::vector<Span> some{{5, 12}, {0, 3}};
  const auto cut = [&](const at::Tensor& image) {
    return models::to_patches(image, grid.patch)[0].index_select(0, patch_numbers(some));
  };
  int boxes = 0;
  for (int64_t step = 0; step < 60; ++step) {
    const Mix mix = draw_mix({0.8, 1}, grid.extent, step);
    auto expected = mix.box.empty() ? own * mix.share + other * (1 - mix.share) : own.clone();
    auto pasted = expected;
    for (size_t axis = 0; axis < mix.box.size(); ++axis) {
      pasted = narrow(pasted, static_cast<int64_t>(axis) + 1, mix.box[axis]);
    }
    pasted.add_(mix.box.empty() ? 0 : 100);
    boxes += mix.box.empty() ? 0 : 1;
    CHECK_THAT((expected - own).mean().item<double>(),
               test::WithinAbs(100 * (1 - mix.share), 1e-3));
    const auto mixed = cut(own);
    apply_mix(mix, grid, some, mixed, cut(other));
    CHECK(test::error(mixed, cut(expected)) < 1e-6);
  }
  CHECK(std::abs(boxes - 30) < 15);

  // With half to be pasted, the largest box is one that no edge has clipped.
  double least = 1;
  for (int64_t step = 0; step < 200; ++step) {
    least = std::min(
        least, draw_mix({0, 1e6}, std::vector<int64_t>(grid.extent.size(), 1000), step).share);
  }
  CHECK_THAT(least, test::WithinAbs(0.5, 0.03));
}

}  // namespace
}  // namespace vitpar::data
