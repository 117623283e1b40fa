// What is inferred from a set, what is said about it, and how it is recognised again.

#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <cstring>
#include <map>

#include "checks.h"
#include "image_files.h"
#include "support/scratch.h"
#include "vitpar/core/random.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

using checks::npy_bytes;
using checks::says;
using ClassNames = std::vector<std::string>;
using ClassNumbers = std::vector<int64_t>;

// Stored without compression, so that all have one size.
std::string flat_pgm(int level) {
  return "P5 2 2 255\n" + std::string(4, static_cast<char>(level));
}

std::string flat_png(int level, int64_t channels = 1) {
  return checks::png_bytes(at::full({2, 2, channels}, level, at::kByte));
}

ImageData open_set(const std::filesystem::path& folder, ImageOptions options = {}) {
  options.folder = folder;
  options.patch_size = 1;
  return ImageData(options);
}

// The notes, or the refusal.
std::string report_on(const test::Scratch& scratch, const ImageOptions& options = {}) {
  try {
    return c10::Join("\n", open_set(scratch.path(), options).notes());
  } catch (const InputError& error) {
    return concat("refused: ", error.what());
  }
}

std::map<std::string, int64_t> labels_by_folder(const ImageData& data, Split split) {
  std::map<std::string, int64_t> labels;
  for (int64_t i = 0; i < data.size(split); ++i) {
    const std::filesystem::path path = data.locate(split, i);
    labels[path.parent_path().filename()] = data.label(split, i);
  }
  return labels;
}

at::Tensor normal_values(at::IntArrayRef shape) {
  const auto values = at::empty(shape, at::kFloat);
  Random(8, "values").normal(0, 0, values.numel(), 1, values.data_ptr<float>());
  return values;
}

void write_floats(const test::Scratch& scratch, const std::string& part, const at::Tensor& values) {
  scratch.write(part + "_images.npy", npy_bytes(values, "<f4"));
  scratch.write(part + "_labels.npy", npy_bytes(at::arange(values.size(0)).remainder(2), "<i8"));
}

TEST_CASE("Classes match by name, else by number, else in order", "[data]") {
  const ClassNames known{"dog", "caf\xC3\xA9", "cat"};
  CHECK(match_classes({"cafe\xCC\x81", "cat", "cow"}, known, true) == ClassNumbers{1, 2, -1});
  CHECK(match_classes({"02", "0"}, known, false) == ClassNumbers{2, 0});
  CHECK(match_classes({"0", "3"}, known, false) == ClassNumbers{0, -1});
  CHECK(match_classes({"1", "2", "3"}, known, false) == ClassNumbers{-1, -1, -1});
  CHECK(match_classes({"1", "2", "3"}, known, true) == ClassNumbers{0, 1, 2});
  CHECK(match_classes({"a", "b"}, known, true) == ClassNumbers{-1, -1});
  CHECK(match_classes({"0", "01", "2"}, {"2", "1"}, false) == ClassNumbers{-1, 1, 0});
  const std::string lost = "caf\xEF\xBF\xBD";
  CHECK(match_classes({"caf\\xE8", "caf\xE9"}, {"a", lost, lost}, false) == ClassNumbers{1, 2});
  CHECK(match_classes({"caf\xE9"}, {lost, lost}, false) == ClassNumbers{-1});
}

TEST_CASE("Numbered folders get their numbers, or a model's for those names", "[data]") {
  const test::Scratch scratch;
  ClassNames as_text, words;
  for (int i = 0; i < 12; ++i) {
    scratch.write(concat("set/train/", i, "/x.pgm"), flat_pgm(i));
    as_text.push_back(std::to_string(i));
    words.push_back(concat("kind ", i));
  }
  scratch.write("set/test/10/x.pgm", flat_pgm(0));
  std::ranges::sort(as_text);
  const ImageData fresh = open_set(scratch.path());
  const ImageData loose = open_set(scratch / "set/train/", {.known_classes = words});
  const ImageData resumed = open_set(scratch.path(), {.known_classes = as_text});
  for (int i = 0; i < 12; ++i) {
    CHECK(labels_by_folder(fresh, Split::train).at(std::to_string(i)) == i);
    CHECK(labels_by_folder(loose, Split::valid).at(std::to_string(i)) == i);
    CHECK(labels_by_folder(resumed, Split::train).at(as_text[i]) == i);
  }
  CHECK(fresh.label(Split::valid, 0) == 10);
  CHECK(fresh.part_of(Split::valid) == Split::test);
  CHECK(loose.part_of(Split::valid) == Split::valid);
  CHECK(loose.class_names() == words);
  CHECK(resumed.class_names() == as_text);
  as_text[2] = "ten";
  CHECK_THAT(report_on(scratch, {.known_classes = as_text}), says("train/10 is none of the model"));
}

TEST_CASE("A class's name is valid UTF-8, whatever its folder's bytes", "[data]") {
  const test::Scratch scratch;
  for (const char* folder : {"train/na\xEFve", "train/the\xCC\x81", "val/th\xC3\xA9"}) {
    scratch.write(concat(folder, "/x.pgm"), flat_pgm(1));
  }
  const ImageData data = open_set(scratch.path());
  CHECK(data.class_names() == ClassNames{"na\\xEFve", "th\xC3\xA9"});
  CHECK(data.label(Split::valid, 0) == 1);
  for (const ClassNames& known : {data.class_names(), {"na\xEF\xBF\xBDve", "the\xCC\x81"}}) {
    CHECK(open_set(scratch.path(), {.known_classes = known}).fingerprint() == data.fingerprint());
  }
}

TEST_CASE("What is passed over is counted, and damage does not stop start-up", "[data]") {
  const test::Scratch scratch;
  for (int i = 0; i < 20; ++i) {
    scratch.write(concat("train/a/", i, i == 0 ? ".dat" : ".pgm"), flat_pgm(51));
  }
  scratch.write("train/a/cut.png", flat_png(0).substr(0, 40));
  scratch.write("train/a/download", "GIF89a");
  scratch.write("train/a/cars.txt", "BMW, and other makes of cars");
  scratch.write("train/a/@eaDir/0.png/thumbnail.jpg", flat_png(0));
  scratch.write("train/#recycle/old.png", flat_png(0));
  const ImageData data = open_set(scratch.path());
  CHECK(data.size(Split::train) == 21);
  CHECK(data.mean()[0] == Catch::Approx(0.2));
  CHECK(data.fingerprint() != 0);
  CHECK_THAT(report_on(scratch), says("images of 2 x 2, with 1 channel; mean 0.2, deviation 1") &&
                                     says("1 image in a format that is not read") &&
                                     says("1 file that is no image") && says("2 system folders") &&
                                     says("1 of 21 sampled images"));
  CHECK_THAT(checks::refusal([&] { data.read(Split::train, 0, 21); }), says("cut.png"));
}

TEST_CASE("One colour image among grey ones keeps its colour", "[data]") {
  const test::Scratch scratch;
  for (int i = 0; i < 400; ++i) {
    scratch.write(concat("train/a/", i, ".png"), flat_pgm(9));
  }
  const int colour = GENERATE(0, 123, 399);
  scratch.write(concat("train/a/", colour, ".png"), flat_png(9, 3));
  CHECK(open_set(scratch.path()).geometry().channels == 3);
  CHECK(open_set(scratch.path(), {.channels = 1}).geometry().channels == 1);
}

TEST_CASE("The fingerprint follows each name, label and content, and not the place", "[data]") {
  const test::Scratch scratch;
  for (int i = 0; i < 200; ++i) {
    scratch.write(concat("one/train/", i % 2, "/", i, ".pgm"), flat_pgm(i));
  }
  const uint64_t first = open_set(scratch / "one").fingerprint();
  std::filesystem::rename(scratch / "one", scratch / "two");
  scratch.write("two/val/0/new.pgm", flat_pgm(1));
  CHECK(open_set(scratch / "two/").fingerprint() == first);
  SECTION("content") { scratch.write("two/train/1/77.pgm", flat_pgm(78)); }
  SECTION("name") {
    std::filesystem::rename(scratch / "two/train/1/77.pgm", scratch / "two/train/1/77b.pgm");
  }
  SECTION("label") {
    std::filesystem::rename(scratch / "two/train/0/98.pgm", scratch / "two/train/1/0.pgm");
  }
  CHECK(open_set(scratch / "two").fingerprint() != first);
}

TEST_CASE("An array's fingerprint follows each label and value", "[data]") {
  const test::Scratch scratch;
  const auto values = normal_values({3000, 3, 2});
  write_floats(scratch, "train", values);
  const uint64_t first = open_set(scratch.path()).fingerprint();
  SECTION("value") {
    values[2999][0][1] = 0;
    write_floats(scratch, "train", values);
  }
  SECTION("label") {
    const auto labels = at::arange(3000).remainder(2);
    labels[1501] = 0;
    scratch.write("train_labels.npy", npy_bytes(labels, "<i8"));
  }
  CHECK(open_set(scratch.path()).fingerprint() != first);
}

TEST_CASE("A run of format 1 knows its images, and hears what is now read differently", "[data]") {
  // What the programs that wrote format 1 stored for these two sets.
  constexpr uint64_t kOfFolders = 0x94CB5FC84D9D0829, kOfArrays = 0x95F34A2047B784F0;
  const test::Scratch scratch;
  for (int i = 0; i < 11; ++i) {
    scratch.write(concat("files/train/", i, "/x.npy"),
                  npy_bytes(at::full({2, 2}, i, at::kLong), "<i8"));
  }
  const ClassNames known{"0", "1", "10", "2", "3", "4", "5", "6", "7", "8", "9"};
  const auto changes = [&](const char* set, const ImageOptions& options, uint64_t stored) {
    const auto lines = open_set(scratch / set, options).changes_since_format_1(stored);
    return lines ? c10::Join("\n", *lines) : "other data";
  };
  CHECK(changes("files", {.known_classes = known}, kOfFolders).empty());
  CHECK(changes("files", {.known_classes = known}, kOfFolders + 1) == "other data");
  CHECK_THAT(changes("files", {}, kOfFolders), says("another label: 9"));
  write_floats(scratch, "arrays/train", at::arange(420.F).view({2, 5, 6, 7}));
  CHECK(changes("arrays", {.depth = 5, .channels = 1}, kOfArrays).empty());

  // Format 1 hashed 4,096 bytes from a file's middle on, and a PNG or a JPEG may end in anything.
  constexpr uint64_t kOfImages = 0xB80FC925EDE2C8B3;
  const auto padded = [](std::string bytes) {
    bytes.resize(2000, 'x');
    return bytes;
  };
  const std::string jpeg = checks::jpeg_bytes(at::zeros({2, 2, 1}, at::kByte));
  scratch.write("images/train/a/0.jpg", padded(jpeg));
  scratch.write("images/train/a/1.png", padded(flat_png(0)));
  CHECK(changes("images", {}, kOfImages).empty());
  scratch.write("images/train/a/0.jpg", padded(checks::with_orientation(jpeg, 3)));
  scratch.write("images/train/a/1.png", padded(flat_png(0, 2)));
  CHECK(changes("images", {.upright = false, .over_white = true}, kOfImages).empty());
  scratch.write("images/train/a/download", flat_pgm(0));
  CHECK_THAT(changes("images", {}, kOfImages),
             says("EXIF orientation: 1") && says("transparency") && says("are now read"));
}

TEST_CASE("Axes that can be read in several ways are asked about", "[data]") {
  const test::Scratch scratch;
  const auto values = normal_values({1, 6, 8, 5});
  write_floats(scratch, "train", values);
  CHECK_THAT(report_on(scratch), says("refused") && says("--img-d 6") && says("--num-channels 5"));
  CHECK_THAT(report_on(scratch, {.depth = 6}), says("volumes of 6 x 8 x 5, with 1 channel"));
  CHECK_THAT(report_on(scratch, {.channels = 5}), says("images of 6 x 8, with 5 channels"));
  CHECK(open_set(scratch.path(), {.channels = 6, .mean = {0}, .stddev = {1}})
            .read(Split::train, 0, 1)
            .patches.equal(values.movedim(1, -1).flatten(1, 2)));
  write_floats(scratch, "train", normal_values({1, 6, 6, 6}));
  CHECK_THAT(report_on(scratch), says("volumes of 6 x 6 x 6"));
}

TEST_CASE("Volumes of several sizes need the model's size", "[data]") {
  const test::Scratch scratch;
  for (int i = 0; i < 9; ++i) {
    scratch.write(concat(i == 8 ? "val" : "train", "/a/", i, ".npy"),
                  npy_bytes(normal_values({6, 6, i == 8 ? 9 : 6}), "<f4"));
  }
  CHECK_THAT(report_on(scratch),
             says("refused") && says("from 6 x 6 x 6 to 6 x 6 x 9") && says("with --img-w."));
  CHECK_THAT(report_on(scratch, {.width = 6}), says("volumes of") && says("several sizes"));
}

TEST_CASE("A fill value and a part on another scale are named", "[data]") {
  const test::Scratch scratch;
  const auto sound = normal_values({40, 8, 8});
  const ImageOptions given{.mean = {0}, .stddev = {1}};
  write_floats(scratch, "train", sound.mul(2).exp().floor());  // a long tail is no fill value
  CHECK_THAT(report_on(scratch), !says("fill value"));
  const auto [fill, spelled] =
      GENERATE(table<float, std::string>({{9.96921e36F, "9.96921e+36"}, {-9999.F, "-9999"}}));
  const auto filled = sound.clone();
  filled.narrow(0, 7, 2).select(1, 3).fill_(fill);
  write_floats(scratch, "train", filled);
  CHECK_THAT(report_on(scratch), says("refused") && says("image 7 has the value " + spelled));
  CHECK_THAT(report_on(scratch, given), !says("refused") && says("fill value"));

  write_floats(scratch, "train", sound);
  write_floats(scratch, "valid", sound * 2 + 1);
  CHECK_THAT(report_on(scratch), !says("another scale"));
  write_floats(scratch, "test", sound * 255);
  CHECK_THAT(report_on(scratch), says("refused: the test part") && says("another scale"));
  CHECK_THAT(report_on(scratch, given), !says("refused") && says("another scale"));
}

TEST_CASE("Only a mean that the user gave must lie between 0 and 1", "[data]") {
  const test::Scratch scratch;
  scratch.write("train/a/x.pgm", flat_pgm(9));
  CHECK_THAT(report_on(scratch, {.mean = {-0.5}, .stddev = {2}}), says("not on the scale"));
  CHECK_THAT(report_on(scratch, {.mean = {-0.5}, .stddev = {2}, .checks_scale = true}),
             says("mean -0.5, deviation 2"));
  CHECK_THAT(report_on(scratch, {.mean = {900}, .stddev = {2}, .normalisation_is_stored = true}),
             says("mean 900"));
  CHECK_THAT(report_on(scratch, {.mean = {900}, .stddev = {2}, .checks_scale = true}),
             says("refused: the model knows values of mean 900"));
}

TEST_CASE("Bool and big-endian arrays are read, and hostile headers refused", "[data]") {
  const test::Scratch scratch;
  const auto swapped = [](const at::Tensor& values) {
    return values.unsqueeze(-1).view(at::kByte).flip(-1).view(values.scalar_type()).squeeze(-1);
  };
  const auto read = [&] {
    return open_set(scratch.path(), {.mean = {0}, .stddev = {1}}).read(Split::train, 0, 1);
  };
  const auto values = normal_values({1, 3, 4}).mul(1000).round();
  scratch.write("train_labels.npy", npy_bytes(swapped(at::tensor({258}, at::kLong)), ">u8"));
  for (const auto& [type, name] :
       {std::pair{at::kShort, ">i2"}, {at::kFloat, ">f4"}, {at::kDouble, ">f8"}}) {
    scratch.write("train_images.npy",
                  npy_bytes(swapped(values.to(type)), name, type == at::kFloat));
    CHECK(read().patches.flatten().equal(values.flatten()));
    CHECK(read().labels.item<int64_t>() == 258);
  }
  scratch.write("train_images.npy", npy_bytes(values.gt(0), "|b1"));
  CHECK(read().patches.flatten().equal(values.gt(0).flatten().to(at::kFloat)));
  scratch.write("train_labels.npy", npy_bytes(at::tensor({9'000'000}, at::kInt), "<i4"));
  CHECK_THAT(report_on(scratch), says("label 9000000") && says("--num-classes"));

  for (const char* shape : {"(1, 4000000000, 4000000000)", "(99999999999999999999,)", "(1, -3, -4)",
                            "(1, 0, 4)", "(1,1,1,1,1,1,1,1,1,3,4)", "()", "(1, 3, x)", "(("}) {
    std::string bytes = npy_bytes(values, "<f4");
    bytes.replace(bytes.find('('), std::strlen(shape), shape);
    scratch.write("train_images.npy", bytes);
    CHECK_THAT(report_on(scratch), says("refused") && says("train_images.npy"));
  }
}

}  // namespace
}  // namespace vitpar::data
