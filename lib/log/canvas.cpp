// Paints on a canvas, with a small font of its own, and encodes it with libpng.

#include "canvas.h"

#include <png.h>

#include <algorithm>

#include "vitpar/core/error.h"
#include "vitpar/core/span.h"

namespace vitpar::train {
namespace {

// The letters from ' ' to '~', of 5 x 9 dots. Each digit is a row from the top, in base 32.
constexpr std::string_view kGlyphs =
    "0 4444404 aa aavavaa 4fke5u4 op248j3 cik8lid 44 2488842 8422248 04lel4 044v44 00000c48 000v "
    "00000cc 01248g ehjlphe 4c4444e eh1248v eh161he 26aiv22 vgu11he 68guhhe v124888 ehhehhe "
    "ehhf12c 0cc0cc 0cc0c48 248g842 00v0v 8421248 eh12404 ehnlnge ehhvhhh uhhuhhu ehggghe uhhhhhu "
    "vgguggv vgguggg ehgnhhf hhhvhhh e44444e 72222ic hikokih ggggggv hrllhhh hhpljhh ehhhhhe "
    "uhhuggg ehhhlid uhhukih fgge11u v444444 hhhhhhe hhhhha4 hhhllla hha4ahh hha4444 v1248gv "
    "e88888e 0g8421 e22222e 4ah 0000000v 84 00e1fhf gguhhhu 00egghe 11fhhhf 00ehvge 698s888 "
    "00fhhhf1e gguhhhh 40c444e 2062222ic ggikoki c44444e 00qllll 00uhhhh 00ehhhe 00uhhhugg "
    "00fhhhf11 00mpggg 00fge1u 88s8896 00hhhhf 00hhha4 00hhlla 00ha4ah 00hhhhf1e 00v248v 2448442 "
    "4444444 8442448 008l2 ";
static_assert(std::ranges::count(kGlyphs, ' ') == '~' - ' ' + 1);

std::string_view glyph_of(char letter) {
  std::string_view rest = kGlyphs;
  for (int before = (letter >= ' ' && letter <= '~' ? letter : '?') - ' '; before > 0; --before) {
    rest.remove_prefix(rest.find(' ') + 1);
  }
  return rest.substr(0, rest.find(' '));
}

}  // namespace

void Canvas::fill(int64_t top, int64_t left, int64_t height, int64_t width, Rgb colour) {
  const Span rows = intersect({top, top + height}, {0, height_});
  const Span columns = intersect({left, left + width}, {0, width_});
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      pixels_[y * width_ + x] = colour;
    }
  }
}

void Canvas::paste(int64_t top, int64_t left, const Canvas& image, int64_t zoom) {
  for (int64_t y = 0; y < image.height_; ++y) {
    for (int64_t x = 0; x < image.width_; ++x) {
      fill(top + y * zoom, left + x * zoom, zoom, zoom, image.pixels_[y * image.width_ + x]);
    }
  }
}

void Canvas::write(int64_t top, int64_t left, std::string_view text) {
  constexpr int64_t kDot = 2;
  for (const char letter : text) {
    for (int64_t y = 0; const char digit : glyph_of(letter)) {
      const int dots = digit <= '9' ? digit - '0' : digit - 'a' + 10;
      for (int64_t x = 0; x < 5; ++x) {
        if ((dots >> (4 - x) & 1) != 0) {
          fill(top + y * kDot, left + x * kDot, kDot, kDot, {40, 40, 40});
        }
      }
      ++y;
    }
    left += kLetterWidth;
  }
}

Canvas Canvas::reduced(int64_t side) const {
  Canvas small(ceil_div(height_, side), ceil_div(width_, side));
  std::vector<std::array<int64_t, 4>> sums(small.pixels_.size());  // the last one counts
  for (int64_t y = 0; y < height_; ++y) {
    for (int64_t x = 0; x < width_; ++x) {
      auto& sum = sums[y / side * small.width_ + x / side];
      const auto [red, green, blue] = pixels_[y * width_ + x];
      sum = {sum[0] + red, sum[1] + green, sum[2] + blue, sum[3] + 1};
    }
  }
  for (size_t pixel = 0; pixel < sums.size(); ++pixel) {
    for (size_t part = 0; part < 3; ++part) {
      small.pixels_[pixel][part] = static_cast<uint8_t>(sums[pixel][part] / sums[pixel][3]);
    }
  }
  return small;
}

std::string Canvas::png() const {
  static_assert(sizeof(Rgb) == 3);
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width_),
                  .height = static_cast<png_uint_32>(height_),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels_.data(), 0, nullptr) == 0) {
    throw Error(std::string("cannot encode a picture: ") + image.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace vitpar::train
