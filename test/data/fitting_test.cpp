// The ways in which an image gets the model's size. test/interop has Pillow's own levels.

#include <catch2/generators/catch_generators.hpp>

#include "checks.h"
#include "image_files.h"
#include "support/scratch.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

// Bytes of any shape, in no order.
at::Tensor scattered_levels(at::IntArrayRef shape) {
  const auto index = at::arange(c10::multiply_integers(shape));
  return (index * index * 37 + index * 11).remainder(251).to(at::kByte).view(shape);
}

// A set of one array, read in patches of one pixel, and by default with its values unchanged.
struct FittedArray {
  FittedArray(const at::Tensor& array, ImageOptions options) {
    const bool is_bytes = array.scalar_type() == at::kByte;
    scratch.write("train_images.npy",
                  checks::npy_bytes(array.unsqueeze(0), is_bytes ? "|u1" : "<f4"));
    scratch.write("train_labels.npy", checks::npy_bytes(at::zeros({1}, at::kLong), "<i8"));
    options.folder = scratch.path();
    options.patch_size = 1;
    if (options.mean.empty()) {
      options.mean = {0};
      options.stddev = {is_bytes ? 1.0 / 255 : 1};
    }
    data.emplace(options);
  }

  at::Tensor sample(int64_t number = 0) const {
    auto shape = data->geometry().extent;
    shape.push_back(data->geometry().channels);
    return data->read(Split::train, number, 1).patches.view(shape);
  }

  test::Scratch scratch;
  std::optional<ImageData> data;
};

// [height, width, channels]
at::Tensor resized_by_aten(const at::Tensor& image, int64_t height, int64_t width,
                           Fit::Filter filter) {
  const auto planes = image.movedim(2, 0).unsqueeze(0).contiguous();
  const std::vector size{height, width};
  return (filter == Fit::nearest   ? at::_upsample_nearest_exact2d(planes, size)
          : filter == Fit::bicubic ? at::_upsample_bicubic2d_aa(planes, size, false)
                                   : at::_upsample_bilinear2d_aa(planes, size, false))[0]
      .movedim(0, 2)
      .to(at::kFloat);
}

double farthest_apart(const at::Tensor& a, const at::Tensor& b) {
  REQUIRE(a.sizes() == b.sizes());
  return (a - b).abs().max().item<double>();
}

TEST_CASE("Each way of resizing gives the centre of ATen's result", "[data]") {
  // An image of 22 x 40 for a model of 8 x 10: the resized size, and the centre's corner in that.
  auto [fit, height, width, top, left] = GENERATE(table<Fit, int64_t, int64_t, int64_t, int64_t>(
      {{Fit{.mode = Fit::squash}, 8, 10, 0, 0},
       {Fit{.mode = Fit::squash, .size = {31, 11}}, 31, 11, 11, 0},
       {Fit{.mode = Fit::shortest_edge}, 8, 14, 0, 2},
       {Fit{.mode = Fit::shortest_edge, .size = {13}}, 13, 23, 2, 6},
       {Fit{.mode = Fit::shortest_edge, .size = {13}, .crop_size = {12}}, 13, 23, 2, 6},
       {Fit{.mode = Fit::squash, .size = {14}, .crop_size = {11}}, 14, 14, 2, 1},
       {Fit{.mode = Fit::shortest_edge, .size = {13, 17}}, 9, 17, 0, 3},
       {Fit{.mode = Fit::within, .size = {11, 50}}, 11, 20, 1, 5},
       {Fit{.mode = Fit::none}, 22, 40, 7, 15}}));
  fit.filter = GENERATE(Fit::bilinear, Fit::bicubic);
  const auto type = GENERATE(at::kByte, at::kFloat);
  CAPTURE(int{fit.mode}, fit.size, int{fit.filter}, type);
  // Away from 0 and 255, where bytes are clipped after each axis.
  const auto image = (scattered_levels({22, 40, 3}).floor_divide(2) + 64).to(type);
  const FittedArray fitted(image, {.height = 8, .width = 10, .fit = fit});
  const auto expected = resized_by_aten(image.to(at::kFloat), height, width, fit.filter);
  CHECK(farthest_apart(fitted.sample(), expected.narrow(0, top, 8).narrow(1, left, 10)) <
        (type == at::kByte ? 1.2 : 1e-3));
  CHECK(fitted.data->read_compact(Split::train, 0, 1, {{0, 80}}).patches.scalar_type() == type);
  CHECK(fitted.data->read(Split::train, 0, 1, {{33, 47}})
            .patches[0]
            .equal(fitted.sample().flatten(0, 1).narrow(0, 33, 14)));
}

TEST_CASE("The filter also applies to the central part, and a volume is squashed whole", "[data]") {
  const auto image = scattered_levels({24, 30, 2}).to(at::kFloat);
  const Fit::Filter filter = GENERATE(Fit::nearest, Fit::bicubic);
  const FittedArray fitted(image, {.height = 8, .width = 10, .fit = {.filter = filter}});
  CHECK(farthest_apart(fitted.sample(), resized_by_aten(image, 8, 10, filter)) < 1e-3);

  const auto volume = scattered_levels({8, 6, 12, 1}).to(at::kFloat);
  const FittedArray squashed(
      volume,
      {.height = 6, .width = 3, .depth = 4, .fit = {.mode = Fit::squash, .filter = Fit::box}});
  CHECK(farthest_apart(squashed.sample(), volume.view({4, 2, 6, 3, 4, 1}).mean({1, 4})) < 1e-3);
}

TEST_CASE("A small image is centred on black, or padded to 0 after normalising", "[data]") {
  const auto image = scattered_levels({3, 4, 3});
  const bool pads = GENERATE(false, true);
  const bool reverses = GENERATE(false, true);
  const auto [rescale, unit] =
      GENERATE(table<std::optional<double>, double>({{std::nullopt, 1.0 / 255}, {0.01, 0.01}}));
  const FittedArray fitted(
      image,
      {.height = 6,
       .width = 9,
       .mean = {0.1, 0.5, 0.9},
       .stddev = {0.5},
       .fit = {
           .mode = Fit::none, .pads = pads, .reverses_channels = reverses, .rescale = rescale}});
  const auto mean = at::tensor({0.1F, 0.5F, 0.9F});
  const auto expected = pads ? at::zeros({6, 9, 3}) : (at::zeros({6, 9, 3}) - mean) * 2;
  expected.narrow(0, pads ? 0 : 2, 3)
      .narrow(1, pads ? 0 : 3, 4)
      .copy_(((reverses ? image.flip(2) : image) * unit - mean) * 2);
  CHECK(farthest_apart(fitted.sample(), expected) < 1e-5);
  const auto compact = fitted.data->read_compact(Split::train, 0, 1, {{0, 54}}).patches;
  CHECK(
      PixelNormaliser(*fitted.data, at::kCPU)(compact).flatten().equal(fitted.sample().flatten()));
}

TEST_CASE("crop-flip moves the fitted image, and full chooses its own part", "[data]") {
  const auto image = scattered_levels({20, 44, 3});
  const Fit fit = GENERATE(Fit{.mode = Fit::squash}, Fit{.mode = Fit::within},
                           Fit{.mode = Fit::shortest_edge, .filter = Fit::lanczos, .size = {19}});
  const auto with = [&](Augment augment, const Fit& own) {
    return ImageOptions{.height = 16, .width = 16, .augment = augment, .fit = own};
  };
  const auto plain = FittedArray(image, with(Augment::none, fit)).sample().round().to(at::kByte);
  const FittedArray moved(image, with(Augment::crop_flip, fit));
  const FittedArray moved_afterwards(plain, with(Augment::crop_flip, {}));
  const FittedArray cropped(image, with(Augment::full, fit));
  const FittedArray cropped_by_default(image, with(Augment::full, {}));
  for (int64_t sample = 0; sample < 4; ++sample) {
    CHECK(farthest_apart(moved.sample(sample), moved_afterwards.sample(sample)) < 1.01);
    CHECK(cropped.sample(sample).equal(cropped_by_default.sample(sample)));
  }
}

TEST_CASE("Only what the model sees of a huge resized image is made", "[data]") {
  const FittedArray fitted(
      at::full({2, 50, 3}, 77, at::kByte),
      {.height = 4, .width = 4, .fit = {.mode = Fit::shortest_edge, .size = {Fit::kLargestSide}}});
  CHECK(farthest_apart(fitted.sample(), at::full({4, 4, 3}, 77.0)) < 1e-4);
}

}  // namespace
}  // namespace vitpar::data
