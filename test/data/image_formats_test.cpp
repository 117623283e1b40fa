// Image files of each format and orientation. test/interop/test_images.py compares with Pillow.

#include <catch2/generators/catch_generators.hpp>
#include <tiffio.h>
#include <webp/encode.h>
#include <zlib.h>

#include <cstring>
#include <fstream>

#include "checks.h"
#include "image_files.h"
#include "support/scratch.h"
#include "vitpar/core/random.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

using checks::packed;
using checks::says;

// [height, width, channels] of bytes, of which no two neighbours are alike.
at::Tensor speckles(int64_t height, int64_t width, int64_t channels) {
  const auto index = at::arange(height * width * channels);
  return (index * index * 7 + index * 31).remainder(251).to(at::kByte).view({height, width, -1});
}

std::string memory_of(const at::Tensor& values) {
  const at::Tensor dense = values.contiguous();
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

ImageData open_one_file(const test::Scratch& scratch, const std::string& bytes,
                        ImageOptions options = {}) {
  scratch.write("train/a/sample.jpg", bytes);  // the name is not to matter
  options.folder = scratch.path();
  options.mean = {0};
  options.stddev = {1};
  options.patch_size = 1;
  return ImageData(options);
}

// [height, width, channels]
at::Tensor pixels_of_file(const std::string& bytes, const ImageOptions& options = {}) {
  const test::Scratch scratch;
  const ImageData data = open_one_file(scratch, bytes, options);
  const auto& extent = data.geometry().extent;
  return data.read(Split::train, 0, 1).patches.view({extent[0], extent[1], -1});
}

at::Tensor levels_of_file(const std::string& bytes, const ImageOptions& options = {}) {
  return pixels_of_file(bytes, options).mul(255).round().to(at::kByte);
}

std::string with_png_chunk(const std::string& png, const std::string& chunk, bool after_pixels) {
  const size_t at = after_pixels ? png.size() - 12 : 33;
  const auto sum = crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
  return png.substr(0, at) + packed(chunk.size() - 4, 4, true) + chunk + packed(sum, 4, true) +
         png.substr(at);
}

std::string webp_bytes(const at::Tensor& rgb, int orientation = 1) {
  const int height = static_cast<int>(rgb.size(0)), width = static_cast<int>(rgb.size(1));
  uint8_t* encoded = nullptr;
  const size_t size =
      WebPEncodeLosslessRGB(rgb.const_data_ptr<uint8_t>(), width, height, 3 * width, &encoded);
  const std::string image(encoded + 12, encoded + size);
  WebPFree(encoded);
  const std::string exif = checks::exif_bytes(orientation);
  const std::string body = "WEBPVP8X" + packed(10, 4) + packed(8, 4) + packed(width - 1, 3) +
                           packed(height - 1, 3) + image + "EXIF" + packed(exif.size(), 4) + exif;
  return "RIFF" + packed(body.size(), 4) + body;
}

struct TiffLayout {
  int orientation = 1;
  bool tiled = false;
  bool planes = false;
  bool big_endian = false;
  int pages = 1;
};

std::string tiff_bytes(const at::Tensor& values, const TiffLayout& layout = {}) {
  constexpr int kTile = 16, kStrip = 3;
  const test::Scratch scratch;
  const std::string path = scratch / "image";
  TIFF* file = TIFFOpen(path.c_str(), layout.big_endian ? "wb" : "wl");
  const int height = static_cast<int>(values.size(0)), width = static_cast<int>(values.size(1));
  const int samples = static_cast<int>(values.size(2));
  for (int page = 0; page < layout.pages; ++page) {
    const std::vector<std::pair<int, int>> fields{
        {TIFFTAG_IMAGELENGTH, height},
        {TIFFTAG_IMAGEWIDTH, width},
        {TIFFTAG_SAMPLESPERPIXEL, samples},
        {TIFFTAG_BITSPERSAMPLE, 8 * values.element_size()},
        {TIFFTAG_SAMPLEFORMAT, values.is_floating_point() ? 3 : (values.is_signed() ? 2 : 1)},
        {TIFFTAG_PHOTOMETRIC, samples == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK},
        {TIFFTAG_PLANARCONFIG, layout.planes ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG},
        {TIFFTAG_COMPRESSION, COMPRESSION_LZW},
        {TIFFTAG_ORIENTATION, layout.orientation},
        {layout.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, layout.tiled ? kTile : kStrip},
        {layout.tiled ? TIFFTAG_TILEWIDTH : TIFFTAG_ROWSPERSTRIP, layout.tiled ? kTile : kStrip}};
    for (const auto& [tag, value] : fields) {
      TIFFSetField(file, tag, value);
    }
    uint32_t block = 0;
    for (const at::Tensor& plane : values.split(layout.planes ? 1 : samples, 2)) {
      for (const at::Tensor& rows : plane.split(layout.tiled ? kTile : kStrip, 0)) {
        for (const at::Tensor& part : rows.split(layout.tiled ? kTile : width, 1)) {
          const auto tile = at::empty({kTile, kTile, part.size(2)}, part.options());
          if (layout.tiled) {
            std::memset(tile.data_ptr(), 0, tile.nbytes());
            tile.narrow(0, 0, part.size(0)).narrow(1, 0, part.size(1)).copy_(part);
          }
          std::string bytes = memory_of(layout.tiled ? tile : part);
          (layout.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(file, block++, bytes.data(),
                                                                        std::ssize(bytes));
        }
      }
    }
    TIFFWriteDirectory(file);
  }
  TIFFClose(file);
  std::ifstream written(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(written), {}};
}

// With the long header, 32 bits and masks, as image editors write it.
std::string bmp_bytes(const at::Tensor& rgb, bool top_down) {
  const auto bgra = at::constant_pad_nd((top_down ? rgb : rgb.flip(0)).flip(2), {0, 1}, 255);
  std::string header = packed(124, 4) + packed(rgb.size(1), 4) +
                       packed(top_down ? -rgb.size(0) : rgb.size(0), 4) + packed(1, 2) +
                       packed(32, 2) + packed(3, 4) + std::string(20, '\0') + packed(0xFF0000, 4) +
                       packed(0xFF00, 4) + packed(0xFF, 4);
  header.resize(124);
  return "BM" + packed(138 + bgra.numel(), 8) + packed(138, 4) + header + memory_of(bgra);
}

std::string pnm_bytes(const at::Tensor& levels) {
  return concat(levels.size(2) == 3 ? "P6" : "P5", "\n# a comment\n", levels.size(1), " ",
                levels.size(0), "\n255\n", memory_of(levels));
}

// In the standard's words: on which side the stored image's first row is seen, and its first
// column.
at::Tensor as_seen(const at::Tensor& stored, int orientation) {
  const std::array<std::string, 8> sides{"top left", "top right", "bottom right", "bottom left",
                                         "left top", "right top", "right bottom", "left bottom"};
  const std::string& side = sides[orientation - 1];
  const bool rows_stand = side.starts_with("left") || side.starts_with("right");
  at::Tensor seen = rows_stand ? stored.transpose(0, 1) : stored;
  seen = side.find("bottom") != std::string::npos ? seen.flip(0) : seen;
  return side.find("right") != std::string::npos ? seen.flip(1) : seen;
}

TEST_CASE("Each format is turned upright by each orientation", "[data]") {
  const int orientation = GENERATE(1, 2, 3, 4, 5, 6, 7, 8);
  CAPTURE(orientation);
  const auto stored = speckles(5, 7, 3), upright = as_seen(stored, orientation);
  const std::string png = checks::png_bytes(stored), exif = checks::exif_bytes(orientation);
  CHECK(levels_of_file(with_png_chunk(png, "eXIf" + exif, false)).equal(upright));
  CHECK(levels_of_file(with_png_chunk(png, "eXIf" + exif, true)).equal(upright));
  CHECK(levels_of_file(webp_bytes(stored, orientation)).equal(upright));
  CHECK(levels_of_file(tiff_bytes(stored, {.orientation = orientation})).equal(upright));

  const std::string jpeg = checks::jpeg_bytes(stored);
  const std::string turned = checks::with_orientation(jpeg, orientation);
  const std::string xmp =
      concat("http://ns.adobe.com/xap/1.0/", '\0', "<a tiff:Orientation=\"", orientation, "\"/>");
  CHECK(levels_of_file(turned).equal(as_seen(levels_of_file(jpeg), orientation)));
  CHECK(levels_of_file(checks::with_app1(jpeg, xmp)).equal(levels_of_file(turned)));
  CHECK(levels_of_file(turned, {.upright = false}).equal(levels_of_file(jpeg)));
}

TEST_CASE("A turned JPEG's crop is that of the upright image", "[data]") {
  const int orientation = GENERATE(2, 3, 4, 5, 6, 7, 8);
  const int64_t scale = GENERATE(1, 5);
  CAPTURE(orientation, scale);
  const auto y = at::linspace(0, 9, 15 * scale).view({-1, 1, 1});
  const auto x = at::linspace(0, 13, 47 * scale).view({1, -1, 1});
  const std::string jpeg = checks::jpeg_bytes((128 + 60 * y.sin() + 60 * x.sin()).to(at::kByte));
  const auto crops = [](const std::string& bytes) {
    const test::Scratch scratch;
    return open_one_file(scratch, bytes, {.height = 12, .width = 16, .augment = Augment::full})
        .read(Split::train, 0, 8)
        .patches.mul(255);
  };
  const auto errors = crops(checks::with_orientation(jpeg, orientation)) -
                      crops(checks::png_bytes(as_seen(levels_of_file(jpeg), orientation)));
  CHECK(errors.abs().mean().item<double>() < 2);
}

TEST_CASE("A TIFF keeps its type and its bands under any layout", "[data]") {
  const auto [type, full] = GENERATE(table<at::ScalarType, double>(
      {{at::kByte, 255}, {at::kUInt16, 65535}, {at::kShort, 1}, {at::kFloat, 1}}));
  const int64_t bands = GENERATE(1, 3, 5);
  const int choice = GENERATE(0, 1, 2, 3);
  CAPTURE(type, bands, choice);
  const auto levels = speckles(19, 21, bands).to(at::kInt);
  const auto values = type == at::kByte ? levels : levels * 113 - (full == 1 ? 9000 : 0);
  const TiffLayout layout{
      .tiled = choice % 2 == 1, .planes = choice >= 2, .big_endian = choice % 3 == 0};
  CHECK(pixels_of_file(tiff_bytes(values.to(type), layout))
            .mul(full)
            .round()
            .equal(values.to(at::kFloat)));
}

TEST_CASE("BMP and PNM are read, and a TIFF's further pages are not dropped", "[data]") {
  const auto rgb = speckles(5, 7, 3), grey = speckles(5, 7, 1);
  CHECK(levels_of_file(bmp_bytes(rgb, false)).equal(rgb));
  CHECK(levels_of_file(bmp_bytes(rgb, true)).equal(rgb));
  CHECK(levels_of_file(pnm_bytes(rgb)).equal(rgb));
  CHECK(levels_of_file(pnm_bytes(grey)).equal(grey));
  CHECK_THAT(checks::refusal([&] { levels_of_file(tiff_bytes(grey, {.pages = 2})); }),
             says("sample.jpg: it has several pages"));
}

TEST_CASE("Transparency is dropped, or laid over white", "[data]") {
  const auto rgba = speckles(4, 4, 4), rgb = rgba.narrow(2, 0, 3);
  const auto alpha = rgba.narrow(2, 3, 1) / 255.0;
  CHECK(levels_of_file(checks::png_bytes(rgba)).equal(rgb));
  CHECK(at::allclose(pixels_of_file(checks::png_bytes(rgba), {.over_white = true}),
                     alpha * rgb / 255 + (1 - alpha), 0, 1e-6));
}

TEST_CASE("A cut or altered file of any format is read, or refused by name", "[data]") {
  const auto rgb = speckles(5, 7, 3);
  const std::array files{webp_bytes(rgb, 6),
                         tiff_bytes(rgb, {.orientation = 6}),
                         tiff_bytes(rgb, {.tiled = true, .planes = true}),
                         bmp_bytes(rgb, true),
                         pnm_bytes(rgb),
                         checks::with_orientation(checks::jpeg_bytes(rgb), 6)};
  const Random random(11, "alterations");
  for (const std::string& sound : files) {
    const test::Scratch scratch;
    const ImageData data = open_one_file(scratch, sound);
    const auto outcome = [&](const std::string& bytes) {
      scratch.write("train/a/sample.jpg", bytes);
      return checks::refusal([&] { data.read(Split::train, 0, 1); });
    };
    CAPTURE(sound.substr(0, 2));
    CHECK_THAT(outcome(sound.substr(0, sound.size() * 2 / 3)), says("sample.jpg"));
    for (size_t at = 0; at < sound.size(); at += 1 + sound.size() / 200) {
      std::string altered = sound;
      altered[at] = static_cast<char>(altered[at] ^ (1 << random.bits(at, 0) % 8));
      CAPTURE(at);
      CHECK_THAT(outcome(altered), says("sample.jpg") || says("accepted"));
    }
  }
}

}  // namespace
}  // namespace vitpar::data
