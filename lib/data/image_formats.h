#pragma once

// Decoding image files. To add a format, define an `ImageFormat` and list it in `kImageFormats`.

#include <optional>
#include <string>
#include <string_view>

#include "picture.h"

namespace vitpar::data {

// How stored pixels become upright: they are transposed first, and then mirrored.
class Orientation {
 public:
  Orientation() = default;
  // Takes an EXIF or TIFF orientation, 1 to 8. Any other number leaves the image as it is.
  explicit Orientation(int number);
  // From a file's EXIF block or, if that does not say, from its XMP packet. Either may be empty.
  static Orientation of_metadata(std::string_view exif, std::string_view xmp);

  bool turns() const { return transposes_ || mirrors_[1] || mirrors_[2]; }
  // Converts a stored extent to the upright one, or the reverse.
  Extent turn(Extent extent) const;
  // pixels: dense [1, height, width, samples]
  at::Tensor turn(const at::Tensor& pixels) const;
  // `stored` is the extent of the stored image.
  Box to_upright(Box box, const Extent& stored) const;
  Box to_stored(Box box, const Extent& stored) const;

 private:
  Box transposed(Box box) const;
  Box mirrored(Box box, const Extent& upright) const;

  bool transposes_ = false;
  std::array<bool, 3> mirrors_{};  // by axis of the upright image
};

// What a file's header says about its image.
struct ImageTraits {
  int64_t bands = 3;    // the values of a pixel, without alpha
  bool is_rgb = true;   // whether the first three bands are red, green and blue
  bool alpha = false;   // whether an alpha value follows the bands
  bool bounded = true;  // whether values are unsigned 8 or 16 bits, which stand for 0 to 1
  Orientation orientation;
};

struct StoredPixels {
  ImageTraits traits;
  at::Tensor pixels;       // [1, height, width, bands and alpha], not yet turned
  std::optional<Box> box;  // the view's box within `pixels`, if only a region was decoded
};

// The user's choices of how files are read.
struct Decoding {
  int64_t channels = 0;  // 0 for as many as the file has
  bool upright = true;
  bool over_white = false;  // otherwise alpha is dropped
};

// The functions throw an InputError with a cause such as "it is cut short".
struct ImageFormat {
  std::string_view name;
  // A file with one of these extensions counts as an image without being opened. Its content still
  // decides the format.
  std::array<std::string_view, 4> extensions;
  // From the first `kOpeningBytes` of a file, or all of a shorter one.
  bool (*recognises)(std::string_view opening);
  ImageTraits (*probe)(std::string_view bytes);
  // Given a view, `decode` may decode only the region that the view needs, at a reduced scale.
  StoredPixels (*decode)(std::string_view bytes, const Decoding& decoding, const View* view);
};

inline constexpr size_t kOpeningBytes = 32;

extern const ImageFormat kJpegFormat, kPngFormat, kWebpFormat, kTiffFormat, kBmpFormat, kPnmFormat;
inline constexpr std::array kImageFormats{&kJpegFormat, &kPngFormat, &kWebpFormat,
                                          &kTiffFormat, &kBmpFormat, &kPnmFormat};

// The format that recognises the bytes, or null.
const ImageFormat* format_of(std::string_view bytes);
// As in "JPEG, PNG, WebP".
std::string format_names();

// Reads little more than the file's header.
ImageTraits probe_image(const std::string& path);

// The format is told by the content, whatever the file's name.
struct DecodedImage {
  ImageTraits traits;
  Picture picture;
};
DecodedImage decode_image_file(const std::string& path, const Decoding& decoding);
// Decodes a view of the image. If the view may be approximate, a JPEG is decoded only around the
// box, and at the smallest of the scales 1, 1/2, 1/4 and 1/8 that leaves enough pixels.
DecodedImage decode_image_file(const std::string& path, const Decoding& decoding, const View& view);

// For decoders: allocates [1, height, width, samples], or throws if that exceeds the size limits.
at::Tensor allocate_pixels(int64_t height, int64_t width, int64_t samples, at::ScalarType type);
void require_few_pixels(int64_t height, int64_t width);
// Converts CMYK to RGB, with no colour profile. inks: dense uint8 [1, height, width, 4 or more]
at::Tensor rgb_of_inks(const at::Tensor& inks, bool inverted);

// An uncompressed BMP or a PNM, as [1, height, width, 1 or 3] of bytes or, if `wide`, of 16 bits.
at::Tensor load_with_turbojpeg(std::string_view bytes, bool wide);

}  // namespace vitpar::data
