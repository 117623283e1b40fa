// Decodes Netpbm's grey and colour formats, PGM and PPM, as text or binary, with TurboJPEG.

#include <charconv>

#include "image_formats.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// Takes the header's next number from `rest`, passing over white space and comments. 0 if none.
int64_t next_pnm_number(std::string_view& rest) {
  const auto skip_to = [&](size_t at) { rest.remove_prefix(std::min(at, rest.size())); };
  for (skip_to(rest.find_first_not_of(" \t\r\n")); rest.starts_with('#');
       skip_to(rest.find_first_not_of(" \t\r\n"))) {
    skip_to(rest.find('\n'));
  }
  int64_t number = 0;
  skip_to(std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr - rest.data());
  return number;
}

// A text may start with "P2" too, so a width or a comment has to follow.
bool is_pnm(std::string_view opening) {
  if (!opening.starts_with('P') || opening.find_first_of("2356") != 1) {
    return false;
  }
  std::string_view rest = opening.substr(2);
  const size_t next = rest.find_first_not_of(" \t\r\n");
  return next != std::string_view::npos && next > 0 &&
         (rest[next] == '#' || next_pnm_number(rest) > 0);
}

ImageTraits probe_pnm(std::string_view bytes) {
  const bool is_rgb = bytes[1] == '3' || bytes[1] == '6';
  return {.bands = is_rgb ? 3 : 1, .is_rgb = is_rgb};
}

StoredPixels decode_pnm(std::string_view bytes, const Decoding& /*decoding*/,
                        const View* /*view*/) {
  std::string_view rest = bytes.substr(2);
  const int64_t width = next_pnm_number(rest);
  const int64_t height = next_pnm_number(rest);
  const int64_t brightest = next_pnm_number(rest);
  require_few_pixels(height, width);
  require(height * width <= std::ssize(rest), "it is cut short");
  return {probe_pnm(bytes), load_with_turbojpeg(bytes, /*wide=*/brightest > 255)};
}

}  // namespace

const ImageFormat kPnmFormat{"PNM", {".pnm", ".pgm", ".ppm"}, is_pnm, probe_pnm, decode_pnm};

}  // namespace vitpar::data
