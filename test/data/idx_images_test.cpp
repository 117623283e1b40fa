#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <numeric>

#include "checks.h"
#include "support/scratch.h"
#include "vitpar/core/random.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

using Catch::Approx;
using checks::elements_of;
using checks::says;
using Sizes = std::vector<int64_t>;

constexpr const char* kTrainImages = "train-images-idx3-ubyte";
constexpr const char* kTrainLabels = "train-labels-idx1-ubyte";

// An IDX file whose values count up from 0.
std::string counting_idx(const Sizes& shape) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.size())};
  int64_t total = 1;
  for (const int64_t size : shape) {
    bytes += {0, 0, static_cast<char>(size >> 8), static_cast<char>(size)};
    total *= size;
  }
  for (int64_t i = 0; i < total; ++i) {
    bytes += static_cast<char>(i);
  }
  return bytes;
}

// counting_idx({2, 2, 2}), as gzip -n packs it.
std::string gzipped_idx() {
  return {
      "\x1F\x8B\x08\x00\x00\x00\x00\x00\x00\x03\x63\x60\xE0\x60\x66\x60\x60\x60\x82\x63"
      "\x46\x26\x66\x16\x56\x36\x76\x00\x3F\xD4\x82\x16\x18\x00\x00\x00",
      36};
}

void write_part(const test::Scratch& scratch, const std::string& part, const Sizes& shape) {
  scratch.write(concat(part, "-images-idx", shape.size(), "-ubyte"), counting_idx(shape));
  scratch.write(part + "-labels-idx1-ubyte", counting_idx({shape[0]}));
}

ImageData open_unnormalised(const test::Scratch& scratch) {
  return ImageData({.folder = scratch.path(), .mean = {0}, .stddev = {1}, .patch_size = 2});
}

Sizes levels_of(const at::Tensor& patches) {
  return elements_of<int64_t>(patches.mul(255).round().to(at::kLong));
}

std::string idx_refusal(const test::Scratch& scratch, ImageOptions options = {.patch_size = 2}) {
  options.folder = scratch.path();
  return checks::refusal([&] { ImageData{options}; });
}

TEST_CASE("Patches are row-major and flattened channel last", "[data]") {
  const test::Scratch scratch;
  SECTION("grey") {
    write_part(scratch, "train", {1, 4, 6});
    const ImageData data = open_unnormalised(scratch);
    CHECK(data.geometry().extent == Sizes{4, 6});
    CHECK(levels_of(data.read(Split::train, 0, 1, {{4, 6}, {1, 2}}).patches) ==
          Sizes{14, 15, 20, 21, 16, 17, 22, 23, 2, 3, 8, 9});
  }
  SECTION("colour") {
    write_part(scratch, "train", {1, 2, 4, 3});
    CHECK(levels_of(open_unnormalised(scratch).read(Split::train, 0, 1, {{1, 2}}).patches) ==
          Sizes{6, 7, 8, 9, 10, 11, 18, 19, 20, 21, 22, 23});
  }
  SECTION("volume") {
    write_part(scratch, "train", {1, 4, 6, 4, 2});
    const ImageData data = open_unnormalised(scratch);
    CHECK(data.geometry().extent == Sizes{4, 6, 4});
    CHECK(data.geometry().patch_count == 12);
    CHECK(data.geometry().patch_elements == 16);
    const at::Tensor patches = data.read(Split::train, 0, 1).patches;
    CHECK(patches.sizes().vec() == Sizes{1, 12, 16});
    Sizes stored(192);
    std::iota(stored.begin(), stored.end(), 0);
    CHECK(levels_of(patches.view({2, 3, 2, 2, 2, 2, 2}).permute({0, 3, 1, 4, 2, 5, 6})) == stored);
  }
}

TEST_CASE("Each image comes once in an epoch, with its label", "[data]") {
  const test::Scratch scratch;
  write_part(scratch, "train", {30, 2, 2});
  const ImageData data = open_unnormalised(scratch);
  CHECK(data.geometry().classes == 30);
  const ImageBatch batch = data.read(Split::train, 30, 30);
  CHECK(levels_of(batch.patches.select(2, 0)) == elements_of<int64_t>(batch.labels.mul(4)));
  Sizes labels = elements_of<int64_t>(batch.labels);
  CHECK_FALSE(std::ranges::is_sorted(labels));
  std::ranges::sort(labels);
  CHECK(std::ranges::adjacent_find(labels) == labels.end());
}

TEST_CASE("Mean and deviation come from the train images, per channel", "[data]") {
  const test::Scratch scratch;
  write_part(scratch, "train", {1, 2, 2, 2});  // the channels hold 0 2 4 6 and 1 3 5 7
  write_part(scratch, "test", {9, 2, 2, 2});
  const ImageData data({.folder = scratch.path(), .classes = 9, .patch_size = 2});
  CHECK(data.mean()[0] == Approx(3.0 / 255));
  CHECK(data.mean()[1] == Approx(4.0 / 255));
  CHECK(data.stddev()[1] == Approx(std::sqrt(5.0) / 255));
  const auto values = elements_of<float>(data.read(Split::train, 0, 1).patches);
  CHECK(values[0] == Approx(-3 / std::sqrt(5.0)));
  CHECK(values[7] == Approx(3 / std::sqrt(5.0)));

  const ImageData given(
      {.folder = scratch.path(), .classes = 9, .stddev = {0.5, 0.25}, .patch_size = 2});
  CHECK(elements_of<float>(given.read(Split::train, 0, 1).patches)[7] == Approx(12.0 / 255));
}

TEST_CASE("Constant images are not divided by zero", "[data]") {
  const test::Scratch scratch;
  write_part(scratch, "train", {1, 1, 1});
  CHECK(ImageData({.folder = scratch.path(), .patch_size = 1}).stddev()[0] == 1);
}

TEST_CASE("IDX files are found under their usual names, gzipped or not", "[data]") {
  const test::Scratch scratch;
  const std::string name = GENERATE("train-images.idx3-ubyte", "train-images-idx3-ubyte.gz",
                                    "emnist-digits-TRAIN-images-idx3-ubyte");
  scratch.write(name, GENERATE(true, false) ? gzipped_idx() : counting_idx({2, 2, 2}));
  scratch.write(name + ".zip", "stray");
  scratch.write("._" + name, "stray");
  scratch.write(kTrainLabels, counting_idx({2}));
  scratch.write(concat(kTrainLabels, ".gz"), "the unpacked twin wins");
  const at::Tensor patches = open_unnormalised(scratch).read(Split::train, 0, 2).patches;
  CHECK(levels_of(patches.sum(0)) == Sizes{4, 6, 8, 10});
}

TEST_CASE("A test part counts as valid unless there is a valid part", "[data]") {
  const test::Scratch scratch;
  write_part(scratch, "train", {5, 2, 2});
  write_part(scratch, GENERATE("t10k", "test"), {3, 2, 2});
  const ImageData two = open_unnormalised(scratch);
  CHECK(Sizes{two.size(Split::valid), two.size(Split::test)} == Sizes{3, 0});
  CHECK_THAT(checks::refusal([&] { two.read(Split::test, 0, 1); }), says("no test part"));
  write_part(scratch, GENERATE("val", "valid"), {4, 2, 2});
  const ImageData three = open_unnormalised(scratch);
  CHECK(Sizes{three.size(Split::valid), three.size(Split::test)} == Sizes{4, 3});
}

TEST_CASE("Options that contradict the images are refused", "[data]") {
  const test::Scratch scratch;
  write_part(scratch, "train", {3, 12, 18});
  CHECK(idx_refusal(scratch, {.height = 12, .width = 18, .classes = 4, .patch_size = 6}) ==
        "accepted");

  CHECK_THAT(idx_refusal(scratch, {.depth = 12}), says("--img-d 12") && says("12 x 18"));
  CHECK_THAT(idx_refusal(scratch, {.channels = 3}), says("--num-channels 3"));
  CHECK_THAT(idx_refusal(scratch, {.classes = 2}), says("3 would work"));
  CHECK_THAT(idx_refusal(scratch, {.patch_size = {2, 2, 2}}), says("has 3 sides"));
  CHECK_THAT(idx_refusal(scratch, {.mean = {0.1, 0.2}, .patch_size = 2}), says("has 2 values"));
  CHECK_THAT(idx_refusal(scratch, {.mean = {127}, .patch_size = 2}), says("scale 0 to 1"));
  CHECK_THAT(idx_refusal(scratch, {.stddev = {0}, .patch_size = 2}), says("positive"));
}

TEST_CASE("An incomplete or mixed folder is refused", "[data]") {
  const test::Scratch scratch;
  CHECK_THAT(idx_refusal(scratch), says("holds no images to train on"));
  CHECK_THAT(checks::refusal([&] { ImageData({.folder = scratch / "absent"}); }), says("absent"));
  write_part(scratch, "train", {3, 2, 2});
  scratch.write("t10k-images-idx3-ubyte", counting_idx({3, 2, 4}));
  CHECK_THAT(idx_refusal(scratch), says("no file of test labels"));
  scratch.write("t10k-labels-idx1-ubyte", counting_idx({2}));
  CHECK_THAT(idx_refusal(scratch), says("has 3 images") && says("has 2 labels"));
  scratch.write("t10k-labels-idx1-ubyte", counting_idx({3}));
  CHECK_THAT(idx_refusal(scratch), says("differ in size"));
  write_part(scratch, "other-train", {3, 2, 2});
  CHECK_THAT(idx_refusal(scratch), says("keep one set"));
}

TEST_CASE("Truncated and altered IDX files are refused", "[data]") {
  const test::Scratch scratch;
  write_part(scratch, "train", {2, 2, 2});
  REQUIRE(idx_refusal(scratch) == "accepted");
  const auto check_refused = [&](const std::string& bytes) {
    scratch.write(kTrainImages, bytes);
    CHECK_THAT(idx_refusal(scratch), says(kTrainImages));
  };
  const bool gzipped = GENERATE(true, false);
  const std::string good = gzipped ? gzipped_idx() : counting_idx({2, 2, 2});
  for (size_t size = 0; size < good.size(); ++size) {
    CAPTURE(gzipped, size);
    check_refused(good.substr(0, size));
  }
  // All that follows gzip's own header, but a byte that ends in padding; or the IDX header.
  const Random random(3, "alterations");
  for (size_t at = gzipped ? 10 : 0; at < (gzipped ? good.size() : 16); ++at) {
    if (!gzipped || at != good.size() - 9) {
      CAPTURE(gzipped, at);
      std::string altered = good;
      altered[at] = static_cast<char>(altered[at] ^ (1 + (random.bits(at, 0) % 255)));
      check_refused(altered);
    }
  }
  check_refused(std::string{0, 0, 8, 3} + std::string(12, '\xFF'));  // overflows 64 bits
  check_refused(std::string{0, 0, 8, 2} + std::string(8, '\x7F'));   // promises 4 EiB
}

}  // namespace
}  // namespace vitpar::data
