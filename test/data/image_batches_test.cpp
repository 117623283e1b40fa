// The short cuts of augmented training: partial JPEG decoding, and batches of bytes.

#include <catch2/generators/catch_generators.hpp>

#include "checks.h"
#include "image_files.h"
#include "support/ranks.h"
#include "support/scratch.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

// Bytes [height, width, channels], with a few waves across each axis so that any offset shows.
at::Tensor waves(int64_t height, int64_t width, int64_t channels) {
  const auto y = at::linspace(0, 11, height).view({-1, 1, 1});
  const auto x = at::linspace(0, 14, width).view({1, -1, 1});
  const auto phase = at::arange(channels) * 0.5;
  return (128 + 60 * (y + phase).sin() + 60 * (x - phase).sin()).to(at::kByte);
}

// One file in a class folder, read as 16 x 16 levels in patches of one pixel.
ImageData open_file(const test::Scratch& scratch, const std::string& bytes, Augment augment) {
  scratch.write("train/a/image", bytes);
  scratch.write("valid/a/image", bytes);
  return ImageData({.folder = scratch.path(),
                    .height = 16,
                    .width = 16,
                    .mean = {0},
                    .stddev = {1.0 / 255},
                    .patch_size = 1,
                    .augment = augment});
}

// The whole of a JPEG at its own size, as a PNG, which has no short cuts.
std::string as_png(const std::string& jpeg) {
  const test::Scratch scratch;
  scratch.write("train/a/image", jpeg);
  const ImageData data(
      {.folder = scratch.path(), .mean = {0}, .stddev = {1.0 / 255}, .patch_size = 1});
  const auto& extent = data.geometry().extent;
  const auto levels = data.read(Split::train, 0, 1).patches.round().to(at::kByte);
  return checks::png_bytes(levels.view({extent[0], extent[1], -1}));
}

TEST_CASE("A JPEG's crop is decoded as the whole is, and nearly so at a reduced scale", "[data]") {
  // From the third on, the sizes allow the scales 1/2, 1/4 and 1/8.
  const auto [height, width] =
      GENERATE(table<int64_t, int64_t>({{31, 101}, {115, 21}, {45, 83}, {150, 71}, {139, 277}}));
  const auto [channels, progressive] =
      GENERATE(table<int64_t, bool>({{3, false}, {3, true}, {1, false}}));
  const Augment augment = GENERATE(Augment::crop_flip, Augment::full);
  CAPTURE(height, width, channels, progressive, static_cast<int>(augment));
  const std::string jpeg = checks::jpeg_bytes(waves(height, width, channels), progressive);
  const test::Scratch jpegs, pngs;
  const ImageData ours = open_file(jpegs, jpeg, augment);
  const ImageData whole = open_file(pngs, as_png(jpeg), augment);

  const auto errors =
      (ours.read(Split::train, 0, 12).patches - whole.read(Split::train, 0, 12).patches).abs();
  if (std::min(height, width) < 32) {
    // The box's place is rounded differently, and with it a value that lies between two levels.
    CHECK(errors.gt(0).sum().item<int64_t>() <= errors.numel() / 500);
  } else {
    CHECK(errors.mean().item<double>() < 2);
    CHECK((augment == Augment::full || errors.max().item<double>() > 0));
  }
  CHECK(ours.read(Split::valid, 0, 1).patches.equal(whole.read(Split::valid, 0, 1).patches));
  CHECK(open_file(jpegs, jpeg, Augment::none)
            .read(Split::train, 0, 1)
            .patches.equal(whole.read(Split::valid, 0, 1).patches));
  CHECK(ours.read(Split::train, 7, 2, {{200, 256}, {3, 40}})
            .patches.narrow(1, 56, 37)
            .equal(ours.read(Split::train, 0, 9).patches.narrow(0, 7, 2).narrow(1, 3, 37)));
}

TEST_CASE("A JPEG that ends within its crop is refused", "[data]") {
  const test::Scratch scratch;
  const std::string jpeg = checks::jpeg_bytes(waves(200, 90, 3), GENERATE(false, true));
  const ImageData data = open_file(scratch, jpeg, Augment::crop_flip);
  // In the rows that are skipped, or in those that are shown.
  scratch.write("train/a/image", jpeg.substr(0, jpeg.size() / GENERATE(5, 2)));
  CHECK_THAT(checks::refusal([&] { data.read(Split::train, 0, 1); }),
             checks::says("cannot decode") && checks::says("train/a/image"));
}

TEST_CASE("Compact batches are bytes where that loses nothing, and normalise to the same values",
          "[data][device]") {
  const test::Scratch scratch;
  scratch.write("train/a/0.jpg", checks::jpeg_bytes(waves(8, 8, 3)));
  scratch.write("train/a/1.png", checks::png_bytes(waves(8, 8, 1)));
  scratch.write("train/a/2.jpg", checks::jpeg_bytes(waves(40, 50, 3)));
  scratch.write("train/a/3.png", checks::png_bytes(waves(8, 8, 4)));
  const Augment augment = GENERATE(Augment::none, Augment::crop_flip, Augment::full);
  const ImageData data({.folder = scratch.path(),
                        .height = 8,
                        .mean = {0.3, 0.5, 0.7},
                        .stddev = {0.21, 0.23, 0.29},
                        .patch_size = 2,
                        .augment = augment,
                        .pinned = !test::device().is_cpu(),
                        .over_white = true});
  const PixelNormaliser normalise(data, test::device());
  const std::vector<Span> patches{{9, 14}, {1, 3}};
  for (int64_t first = 0; first < 8; ++first) {
    for (const int64_t count : {1, 3}) {
      CAPTURE(static_cast<int>(augment), first, count);
      // Resizing and transparency give values between the levels.
      bool on_levels = true;
      for (int64_t sample = first; sample < first + count; ++sample) {
        on_levels &= augment != Augment::none || data.item_of(Split::train, sample) < 2;
      }
      const auto compact = data.read_compact(Split::train, first, count, patches).patches;
      CHECK(compact.scalar_type() == (on_levels ? at::kByte : at::kFloat));
      CHECK(normalise(compact.to(test::device()))
                .cpu()
                .equal(data.read(Split::train, first, count, patches).patches));
    }
  }
}

TEST_CASE("Augmentation rounds images of bytes to the nearest level, and no others", "[data]") {
  const auto read_as = [](const at::Tensor& pixels, const std::string& type) {
    const test::Scratch scratch;
    scratch.write("train/a/0.npy", checks::npy_bytes(pixels, type));
    return ImageData({.folder = scratch.path(),
                      .height = 8,
                      .width = 8,
                      .mean = {0},
                      .stddev = {1},
                      .patch_size = 4,
                      .augment = Augment::crop_flip})
        .read_compact(Split::train, 0, 4, {{0, 4}})
        .patches;
  };
  const auto levels = waves(21, 30, 3);
  const auto exact = read_as(levels.to(at::kFloat), "<f4");
  CHECK((exact - exact.round()).abs().max().item<double>() > 0.4);
  CHECK((exact - read_as(levels, "|u1")).abs().max().item<double>() < 0.501);
}

}  // namespace
}  // namespace vitpar::data
