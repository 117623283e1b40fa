// Decodes PNG with libpng. The library reports errors by longjmp, so no object with a destructor
// may be created between a setjmp and the library's calls.

#include <png.h>

#include <charconv>
#include <csetjmp>
#include <cstring>
#include <span>

#include "image_formats.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr std::string_view kExifKeyword = "Raw profile type exif";
constexpr std::string_view kXmpKeyword = "XML:com.adobe.xmp";

// ImageMagick keeps EXIF in a text: three lines of heading, and then lines of hexadecimal digits.
std::string bytes_of_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) {
    text.remove_prefix(text.find('\n') + 1);
  }
  std::string bytes;
  while (text.size() >= 2) {
    uint8_t byte = 0;
    const bool is_pair = std::from_chars(&text[0], &text[1] + 1, byte, 16).ec == std::errc();
    bytes.append(is_pair ? 1 : 0, static_cast<char>(byte));
    text.remove_prefix(is_pair ? 2 : 1);
  }
  return bytes;
}

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, &message_,
            [](png_structp png, const char* message) {
              *static_cast<std::string*>(png_get_error_ptr(png)) = message;
              png_longjmp(png, 1);
            },
            [](png_structp /*png*/, const char* /*warning*/) {})),
        info_(png_create_info_struct(png_)),
        rest_(bytes) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  ImageTraits probe() {
    // Metadata may also follow the pixels, which then have to be decoded.
    constexpr size_t kTailBytes = 1 << 14;
    read_header();
    const auto tail = rest_.substr(rest_.size() - std::min(rest_.size(), kTailBytes));
    if (std::ranges::any_of(std::array<std::string_view, 3>{"eXIf", kExifKeyword, kXmpKeyword},
                            [&](auto name) { return tail.find(name) != std::string_view::npos; })) {
      read_rows();
      read_end();
    }
    return traits();
  }

  StoredPixels decode() {
    read_header();
    read_rows();
    read_end();
    return {traits(), pixels_};
  }

 private:
  void read_header() {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      throw InputError(message_);
    }
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep out, size_t count) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (count > rest.size()) {
        png_error(png, "it is cut short");
      }
      std::memcpy(out, rest.data(), count);
      rest.remove_prefix(count);
    });
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_swap(png_);
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  void read_rows() {
    pixels_ = allocate_pixels(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                              png_get_channels(png_, info_),
                              png_get_bit_depth(png_, info_) == 16 ? at::kUInt16 : at::kByte);
    if (setjmp(png_jmpbuf(png_)) != 0) {
      throw InputError(message_);
    }
    for (int64_t row = 0; row < passes_ * pixels_.size(1); ++row) {
      png_read_row(png_,
                   static_cast<uint8_t*>(pixels_.data_ptr()) +
                       row % pixels_.size(1) * png_get_rowbytes(png_, info_),
                   nullptr);
    }
  }

  // The pixels are whole by now, so damage in what follows them is no reason to refuse the file.
  void read_end() {
    if (setjmp(png_jmpbuf(png_)) == 0) {
      png_read_end(png_, info_);
    }
  }

  std::string_view text(std::string_view keyword) const {
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& entry : std::span(texts, count)) {
      if (entry.key == keyword && entry.text != nullptr) {
        return entry.text;
      }
    }
    return {};
  }

  ImageTraits traits() const {
    png_uint_32 size = 0;
    png_bytep block = nullptr;
    const std::string exif = png_get_eXIf_1(png_, info_, &size, &block) != 0
                                 ? std::string(block, block + size)
                                 : bytes_of_raw_profile(text(kExifKeyword));
    const int samples = png_get_channels(png_, info_);
    return {.bands = samples < 3 ? 1 : 3,
            .is_rgb = samples >= 3,
            .alpha = samples % 2 == 0,
            .orientation = Orientation::of_metadata(exif, text(kXmpKeyword))};
  }

  std::string message_;
  png_structp png_;
  png_infop info_;
  std::string_view rest_;
  int passes_ = 1;
  at::Tensor pixels_;
};

}  // namespace

const ImageFormat kPngFormat{
    "PNG",
    {".png"},
    [](std::string_view opening) { return opening.starts_with("\x89PNG"); },
    [](std::string_view bytes) { return PngDecoder(bytes).probe(); },
    [](std::string_view bytes, const Decoding& /*decoding*/, const View* /*view*/) {
      return PngDecoder(bytes).decode();
    }};

}  // namespace vitpar::data
