// Decodes an image file of any format into an upright picture with the requested channels.

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include "image_formats.h"
#include "io/files.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28;
constexpr int64_t kMostPixelBytes = 8 * kMostPixels;

// Calls `action` with the format of a file's bytes, and puts the file's name before its errors.
template <typename Action>
auto with_format(const std::string& path, std::string_view bytes, const Action& action) {
  try {
    require(!bytes.empty(), "it is empty");
    const ImageFormat* format = format_of(bytes);
    if (format == nullptr) {
      throw InputError("its content is none of " + format_names());
    }
    return action(*format);
  } catch (const InputError& cause) {
    throw InputError(fmt::format("cannot decode {}: {}", path, cause.what()));
  }
}

// Converts grey to RGB by repeating it, and RGB to grey by luminance. Other conversions throw.
Picture with_channels(const Picture& source, const ImageTraits& traits, const Decoding& decoding) {
  const int64_t bands = traits.bands, channels = decoding.channels == 0 ? bands : decoding.channels;
  require(channels == bands || ((bands == 1 || traits.is_rgb) && (channels == 1 || channels == 3)),
          "it has ", bands, " channels, which cannot become the set's ", channels);
  if (source.channels == channels && !traits.alpha) {
    return source;
  }
  const bool greys = channels == 1 && bands > 1;
  const bool blends = traits.alpha && traits.bounded && decoding.over_white;
  const auto read = [=, values = std::vector<float>()](int64_t row, int64_t x, int64_t length,
                                                       float* out) mutable {
    values.resize(length * source.channels);
    source.read(row, x, length, values.data());
    for (int64_t i = 0; i < length; ++i) {
      const float* pixel = &values[i * source.channels];
      const float alpha = blends ? pixel[bands] : 1;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float value = greys ? luminance(pixel) : pixel[bands > 1 ? channel : 0];
        *out++ = alpha * value + (1 - alpha);
      }
    }
  };
  return {source.extent, channels, read, source.from_bytes, greys || blends};
}

// Returns the picture, and the view's box within it if only the region around the box was decoded.
std::pair<DecodedImage, std::optional<Box>> decode_upright(const std::string& path,
                                                           const Decoding& decoding,
                                                           const View* view) {
  const std::string bytes = io::read_file(path);
  return with_format(path, bytes, [&](const ImageFormat& format) {
    auto [traits, pixels, box] = format.decode(bytes, decoding, view);
    const Orientation orientation = decoding.upright ? traits.orientation : Orientation();
    if (box) {
      box = orientation.to_upright(*box, {1, pixels.size(1), pixels.size(2)});
    }
    const float level = pixels.scalar_type() == at::kByte ? kLevel : 1.0F / 65535;
    const Picture picture = picture_of(orientation.turn(pixels), traits.bounded ? level : 1);
    return std::pair(DecodedImage{traits, with_channels(picture, traits, decoding)}, box);
  });
}

}  // namespace

const ImageFormat* format_of(std::string_view bytes) {
  const auto found = std::ranges::find_if(kImageFormats, [&](const ImageFormat* format) {
    return format->recognises(bytes.substr(0, kOpeningBytes));
  });
  return found == kImageFormats.end() ? nullptr : *found;
}

std::string format_names() {
  std::string names;
  for (const ImageFormat* format : kImageFormats) {
    names.append(names.empty() ? "" : ", ").append(format->name);
  }
  return names;
}

void require_few_pixels(int64_t height, int64_t width) {
  require(height > 0 && width > 0, "it has no pixels");
  require(height <= kMostPixels / width, "it has ", width, " x ", height,
          " pixels, and the limit is ", kMostPixels);
}

at::Tensor allocate_pixels(int64_t height, int64_t width, int64_t samples, at::ScalarType type) {
  require_few_pixels(height, width);
  const int64_t bytes = height * width * samples * static_cast<int64_t>(c10::elementSize(type));
  require(bytes <= kMostPixelBytes, "its pixels take ", bytes, " bytes, and the limit is ",
          kMostPixelBytes);
  return at::empty({1, height, width, samples}, type);
}

at::Tensor rgb_of_inks(const at::Tensor& inks, bool inverted) {
  at::Tensor pixels = allocate_pixels(inks.size(1), inks.size(2), 3, at::kByte);
  const int64_t count = pixels.numel() / 3, samples = inks.size(3);
  const int mask = inverted ? 0 : 255;
  const uint8_t* ink = inks.const_data_ptr<uint8_t>();
  uint8_t* out = pixels.data_ptr<uint8_t>();
  for (int64_t i = 0; i < count; ++i, ink += samples) {
    for (int colour = 0; colour < 3; ++colour) {
      *out++ = static_cast<uint8_t>(((ink[colour] ^ mask) * (ink[3] ^ mask) + 127) / 255);
    }
  }
  return pixels;
}

ImageTraits probe_image(const std::string& path) {
  const io::MappedFile file(path);
  return with_format(path, file.bytes(),
                     [&](const ImageFormat& format) { return format.probe(file.bytes()); });
}

DecodedImage decode_image_file(const std::string& path, const Decoding& decoding) {
  return decode_upright(path, decoding, nullptr).first;
}

DecodedImage decode_image_file(const std::string& path, const Decoding& decoding,
                               const View& view) {
  const auto [image, box] = decode_upright(path, decoding, view.may_approximate ? &view : nullptr);
  const Picture& picture = image.picture;
  return {image.traits, resample(picture, box ? *box : view.choose(picture.extent), view.extent)};
}

}  // namespace vitpar::data
