// Decodes BMP with TurboJPEG: uncompressed, with 8, 24 or 32 bits per pixel.

#include <cstdlib>
#include <cstring>

#include "image_formats.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// The offsets of the header's fields. Those after the size differ in the 12-byte header of OS/2.
struct BmpField {
  static constexpr size_t kPixels = 10, kSize = 14, kWidth = 18, kHeight = 22, kBits = 28,
                          kCompression = 30, kMasks = 54;
};
constexpr uint32_t kPlainBmpHeader = 40;

template <typename T = uint32_t>
T bmp_field(std::string_view bytes, size_t at) {
  require(at + sizeof(T) <= bytes.size(), "it is cut short");
  T value = 0;
  std::memcpy(&value, &bytes[at], sizeof(T));
  return value;
}

bool is_bmp(std::string_view opening) {
  constexpr std::array<uint32_t, 7> kHeaderSizes{12, 40, 52, 56, 64, 108, 124};
  return opening.starts_with("BM") && opening.size() >= BmpField::kWidth &&
         std::ranges::count(kHeaderSizes, bmp_field(opening, BmpField::kSize)) > 0;
}

// TurboJPEG knows only the plain header. The longer headers that current programs write add a
// colour space and masks, and may have the rows from the top down.
at::Tensor load_bmp(std::string_view bytes) {
  const uint32_t size = bmp_field(bytes, BmpField::kSize);
  const uint32_t pixels_at = bmp_field(bytes, BmpField::kPixels);
  require(BmpField::kSize + size <= pixels_at && pixels_at <= bytes.size(),
          "it is cut short or damaged");
  if (size < kPlainBmpHeader) {
    require_few_pixels(bmp_field<uint16_t>(bytes, BmpField::kWidth + 2),
                       bmp_field<uint16_t>(bytes, BmpField::kWidth));
    return load_with_turbojpeg(bytes, /*wide=*/false);
  }
  constexpr uint32_t kMasked = 3;
  const int bits = bmp_field<uint16_t>(bytes, BmpField::kBits);
  const uint32_t compression = bmp_field(bytes, BmpField::kCompression);
  const bool has_usual_masks = compression == kMasked && bits == 32 &&
                               bmp_field(bytes, BmpField::kMasks) == 0xFF0000 &&
                               bmp_field(bytes, BmpField::kMasks + 4) == 0xFF00 &&
                               bmp_field(bytes, BmpField::kMasks + 8) == 0xFF;
  require((bits == 8 || bits == 24 || bits == 32) && (compression == 0 || has_usual_masks),
          "it is a BMP with ", bits, " bits to a pixel and the compression ", compression,
          ", where 8, 24 or 32 bits and none are read; convert it to PNG");
  const int64_t signed_height = bmp_field<int32_t>(bytes, BmpField::kHeight);
  const int64_t height = std::abs(signed_height);
  const int64_t width = bmp_field<int32_t>(bytes, BmpField::kWidth);
  require_few_pixels(height, width);
  require(height * width * bits / 8 <= std::ssize(bytes), "it is cut short");

  std::string plain(bytes);
  plain.erase(BmpField::kSize + kPlainBmpHeader, size - kPlainBmpHeader);
  const auto set = [&](size_t at, uint32_t value) { std::memcpy(&plain[at], &value, 4); };
  set(BmpField::kSize, kPlainBmpHeader);
  set(BmpField::kPixels, pixels_at - (size - kPlainBmpHeader));
  set(BmpField::kCompression, 0);
  set(BmpField::kHeight, height);
  constexpr int kUpsideDown = 4;
  return Orientation(signed_height < 0 ? kUpsideDown : 1)
      .turn(load_with_turbojpeg(plain, /*wide=*/false));
}

StoredPixels decode_bmp(std::string_view bytes, const Decoding& /*decoding*/,
                        const View* /*view*/) {
  const at::Tensor pixels = load_bmp(bytes);
  return {{.bands = pixels.size(3), .is_rgb = pixels.size(3) == 3}, pixels};
}

// Only decoding the palette tells grey from colour, so probing decodes the image.
ImageTraits probe_bmp(std::string_view bytes) { return decode_bmp(bytes, {}, nullptr).traits; }

}  // namespace

const ImageFormat kBmpFormat{"BMP", {".bmp"}, is_bmp, probe_bmp, decode_bmp};

}  // namespace vitpar::data
