#include <catch2/generators/catch_generators.hpp>

#include <set>

#include "checks.h"
#include "image_files.h"
#include "support/scratch.h"
#include "vitpar/core/random.h"
#include "vitpar/data/images.h"
#include "vitpar/models/patchify.h"

namespace vitpar::data {
namespace {

using checks::npy_bytes;
using checks::png_bytes;
using checks::says;

at::Tensor random_levels(at::IntArrayRef shape) {
  const auto values = at::empty(shape, at::kByte);
  for (int64_t i = 0; i < values.numel(); ++i) {
    values.data_ptr<uint8_t>()[i] = static_cast<uint8_t>(1 + Random(6, "").bits(0, i) % 255);
  }
  return values;
}

// With no normalisation, and a patch for each pixel unless the options have another size.
ImageData open_raw(const test::Scratch& scratch, ImageOptions options = {.patch_size = 1}) {
  options.folder = scratch.path();
  options.mean = {0};
  options.stddev = {1};
  return ImageData(options);
}

// [images, pixels, channels], in the order of the labels.
at::Tensor by_label(const ImageData& data, Split split = Split::train) {
  const ImageBatch batch = data.read(split, 0, data.size(split));
  return batch.patches.index({batch.labels.argsort()});
}

std::string set_refusal(const test::Scratch& scratch) {
  return checks::refusal([&] { by_label(open_raw(scratch)); });
}

void write_arrays(const test::Scratch& scratch, const at::Tensor& images,
                  const char* type = "|u1") {
  scratch.write("train_images.npy", npy_bytes(images, type));
  scratch.write("train_labels.npy", npy_bytes(at::arange(images.size(0)), "<i8"));
}

TEST_CASE("Arrays of each type, order and shape read as they were saved", "[data]") {
  const auto [type, name] = GENERATE(table<at::ScalarType, std::string>({{at::kByte, "|u1"},
                                                                         {at::kShort, "<i2"},
                                                                         {at::kUInt16, "<u2"},
                                                                         {at::kHalf, "<f2"},
                                                                         {at::kFloat, "<f4"}}));
  const auto [shape, axes, channels] = GENERATE(table<std::vector<int64_t>, size_t, int64_t>(
      {{{2, 6, 8}, 2, 1}, {{2, 6, 8, 3}, 2, 3}, {{2, 6, 4, 8}, 3, 1}, {{2, 6, 4, 8, 2}, 3, 2}}));
  const bool fortran = GENERATE(false, true);
  const auto values = random_levels(shape);
  const test::Scratch arrays;
  arrays.write("train_images.npy", npy_bytes(values.to(type), name, fortran));
  arrays.write("train_labels.npy", npy_bytes(at::arange(2, at::kByte).unsqueeze(1), "|u1"));
  const test::Scratch folders;
  folders.write("train/a/0.npy", npy_bytes(values[0].to(type), name, fortran));
  folders.write("train/b/0.NPY", npy_bytes(values[1].to(type), name, fortran));
  for (const auto* scratch : {&arrays, &folders}) {
    const ImageData data = open_raw(*scratch, {.channels = channels, .patch_size = 2});
    CHECK(data.geometry().extent.size() == axes);
    const auto planes =
        (channels == 1 ? values.unsqueeze(1) : values.movedim(-1, 1)).to(at::kFloat);
    CHECK(
        at::allclose(by_label(data) * (type == at::kByte ? 255 : 1), models::patchify(planes, 2)));
  }
}

TEST_CASE("Ambiguous and unusable arrays are refused", "[data]") {
  const test::Scratch scratch;
  write_arrays(scratch, random_levels({2, 3, 8, 8}));
  CHECK_THAT(set_refusal(scratch), says("channels first"));
  CHECK(open_raw(scratch, {.depth = 3, .patch_size = 1}).geometry().patch_count == 192);
  write_arrays(scratch, at::full({2, 4, 4}, NAN), "<f4");
  CHECK_THAT(set_refusal(scratch), says("train_images.npy, image") && says("NaN"));
  scratch.write("train_labels.npy", npy_bytes(at::tensor({0, -1}, at::kInt), "<i4"));
  CHECK_THAT(set_refusal(scratch), says("label 1 is -1"));
  write_arrays(scratch, at::zeros({2, 4, 4}), "<c8");
  CHECK_THAT(set_refusal(scratch), says("'<c8'"));
}

TEST_CASE("A truncated or altered .npy or PNG file is refused, or reads as before", "[data]") {
  const test::Scratch scratch;
  const auto levels = random_levels({6, 8, 3});
  const bool is_png = GENERATE(false, true);
  const std::string name = is_png ? "train/a/x.png" : "train/a/x.npy";
  const std::string sound = is_png ? png_bytes(levels) : npy_bytes(levels, "|u1");
  const Random random(7, "alterations");
  // The end of a PNG holds no pixels, and nothing protects those of an array.
  for (size_t at = 0; at < sound.size() - (is_png ? 12 : 0); ++at) {
    CAPTURE(at);
    scratch.write(name, sound.substr(0, at));
    CHECK_THAT(set_refusal(scratch), says(name));
    std::string altered = sound;
    altered[at] = static_cast<char>(altered[at] ^ (1 + random.bits(at, 0) % 255));
    scratch.write(name, altered);
    if (set_refusal(scratch) == "accepted" && (is_png || at < 128)) {
      CHECK(at::allclose(by_label(open_raw(scratch)).flatten() * 255,
                         levels.flatten().to(at::kFloat)));
    }
  }
}

TEST_CASE("Class folders take any mix of images, and pass over strays", "[data]") {
  const test::Scratch scratch;
  const auto plain = [](const std::vector<int>& colour, int64_t height, int64_t width) {
    return png_bytes(at::tensor(colour).to(at::kByte).expand({height, width, -1}));
  };
  scratch.write("set/Train/a/x.PNG", plain({255, 0, 51}, 9, 5));
  scratch.write("set/Train/b/deeper/y.JPEG", plain({102}, 2, 2));
  scratch.write("set/Train/c/z.png", plain({0, 0, 255, 51}, 4, 4));
  scratch.write("set/val/c/z.png", plain({0, 102}, 30, 4));
  for (const char* stray :
       {".DS_Store", "set/Train/.DS_Store", "set/Train/a/._x.PNG", "set/Train/a/Thumbs.db",
        "set/Train/.ipynb_checkpoints/x.png", "set/Train/notes.txt"}) {
    scratch.write(stray, "stray");
  }
  CHECK(open_raw(scratch).geometry().extent == std::vector<int64_t>{224, 224});
  const ImageData data = open_raw(scratch, {.height = 4, .patch_size = 1, .over_white = true});
  CHECK(data.class_names() == std::vector<std::string>{"a", "b", "c"});
  CHECK(at::allclose(by_label(data),
                     at::tensor({1.F, 0.F, .2F, .4F, .4F, .4F, .8F, .8F, 1.F}).view({3, 1, 3}), 0,
                     1e-6));
  CHECK(at::allclose(by_label(data, Split::valid), at::tensor(0.6F)));
  CHECK(data.label(Split::valid, 0) == 2);

  scratch.write("set/val/c/broken.jpg", "\xFF\xD8\xFF");
  CHECK_THAT(checks::refusal([&] { describe_images({.folder = scratch.path()}); }),
             says("1 of the images") && says("broken.jpg"));
  scratch.write("set/val/d/z.png", plain({0}, 4, 4));
  CHECK_THAT(set_refusal(scratch), says("val/d is a class that the train split does not have"));
  scratch.write("set/Train/a/photo.heic", "");
  CHECK_THAT(set_refusal(scratch), says("1 of the 4 images") && says("photo.heic"));
}

TEST_CASE("CIFAR's batches have their labels first and a plane for each colour", "[data]") {
  const test::Scratch scratch;
  const bool hundred = GENERATE(false, true);
  const auto planes = random_levels({5, 3, 32, 32});
  const auto record = [&](int i) {
    return std::string(hundred ? "\x13" : "") + static_cast<char>(i) +
           std::string(static_cast<const char*>(planes[i].const_data_ptr()), 3072);
  };
  std::string all;
  for (int i = 0; i < 5; ++i) {
    all += record(i);
    scratch.write(hundred ? "train.bin" : concat("data_batch_", i + 1, ".bin"),
                  hundred ? all : record(i));
  }
  const char* test_name = hundred ? "test.bin" : "test_batch.bin";
  scratch.write(test_name, record(3));
  const ImageData data = open_raw(scratch, {.patch_size = 8});
  CHECK(data.geometry().classes == (hundred ? 100 : 10));
  CHECK(at::allclose(by_label(data), models::patchify(planes / 255.0, 8)));
  CHECK(data.label(Split::valid, 0) == 3);
  scratch.write(test_name, record(3).substr(1));
  CHECK_THAT(set_refusal(scratch), says(test_name) && says("cut short"));
}

TEST_CASE("Resizing is LibTorch's antialiased interpolation of the centre", "[data]") {
  const test::Scratch scratch;
  const auto levels = random_levels({1, 12, 24, 3});
  write_arrays(scratch, levels);
  const int64_t side = GENERATE(4, 18);
  const auto whole =
      at::_upsample_bilinear2d_aa(levels.movedim(-1, 1) / 255.0, {side, 2 * side}, false);
  CHECK(at::allclose(by_label(open_raw(scratch, {.height = side, .width = side, .patch_size = 1})),
                     models::patchify(whole.narrow(3, side / 2, side), 1), 0, 1e-5));
}

TEST_CASE("Crop and flip gives each window of the padded image, mirrored or not", "[data]") {
  const test::Scratch scratch;
  const bool volume = GENERATE(false, true);
  const auto levels = random_levels({1, volume ? 8 : 1, 8, 8, 2});
  write_arrays(scratch, volume ? levels : levels[0]);
  const auto padded = at::constant_pad_nd(levels[0].to(at::kLong),
                                          {0, 0, 1, 1, 1, 1, volume ? 1 : 0, volume ? 1 : 0});
  std::set<std::vector<int64_t>> expected;
  for (int64_t i = 0; i < (volume ? 27 : 9); ++i) {
    std::vector<at::Tensor> windows{
        padded.narrow(0, i / 9, levels.size(1)).narrow(1, i / 3 % 3, 8).narrow(2, i % 3, 8)};
    for (int64_t axis = volume ? 0 : 2; axis < 3; ++axis) {
      for (const auto& window : std::vector(windows)) {
        windows.push_back(window.flip(axis));
      }
    }
    for (const auto& window : windows) {
      const auto planes = window.movedim(-1, 0).unsqueeze(0);
      expected.insert(
          checks::elements_of<int64_t>(models::patchify(volume ? planes : planes.squeeze(2), 4)));
    }
  }
  const auto batch = open_raw(scratch, {.patch_size = 4, .augment = Augment::crop_flip})
                         .read(Split::train, 0, 2500);
  std::set<std::vector<int64_t>> seen;
  for (const auto& sample : batch.patches.mul(255).round().to(at::kLong).unbind()) {
    seen.insert(checks::elements_of<int64_t>(sample));
  }
  const bool same = seen == expected;
  CHECK(same);
}

TEST_CASE("Augmentation depends on the sample's number alone, and spares evaluation", "[data]") {
  ImageOptions options{.shapes = true,
                       .height = 16,
                       .channels = GENERATE(1, 3),
                       .mean = {0},
                       .stddev = {1},
                       .patch_size = 4};
  options.depth = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(8));
  const ImageData plain(options);
  options.augment = GENERATE(Augment::crop_flip, Augment::full);
  const ImageData data(options);
  const auto whole = data.read(Split::train, 0, 100).patches;
  CHECK(data.read(Split::train, 37, 5, {{3, 9}})
            .patches.equal(whole.narrow(0, 37, 5).narrow(1, 3, 6)));
  CHECK(whole.ne(plain.read(Split::train, 0, 100).patches).flatten(1).any(1).sum().item<int>() >
        90);
  CHECK(whole.ge(0).logical_and(whole.le(1.0001)).all().item<bool>());
  CHECK(data.read(Split::valid, 0, 9).patches.equal(plain.read(Split::valid, 0, 9).patches));
}

}  // namespace
}  // namespace vitpar::data
