// Reads an image's orientation from its EXIF or XMP metadata, and turns its pixels upright.

#include <ATen/ops/empty.h>
#include <libexif/exif-data.h>
#include <libexif/exif-utils.h>

#include <cstring>
#include <memory>

#include "image_formats.h"

namespace vitpar::data {
namespace {

std::optional<int> orientation_in_exif(std::string_view exif) {
  if (exif.empty()) {
    return std::nullopt;
  }
  // libexif needs this prefix, which only a JPEG's EXIF block is sure to have.
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  while (exif.starts_with(kPrefix)) {
    exif.remove_prefix(kPrefix.size());
  }
  const std::string block = std::string(kPrefix).append(exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) {
    throw std::bad_alloc();
  }
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) {
    return std::nullopt;
  }
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) {
    return exif_get_short(entry->data, order);
  }
  const bool is_long = entry->format == EXIF_FORMAT_LONG || entry->format == EXIF_FORMAT_SLONG;
  return is_long && entry->size >= 4 ? exif_get_slong(entry->data, order) : 1;
}

// XMP has the orientation in either an attribute or an element.
int orientation_in_xmp(std::string_view xmp) {
  for (const std::string_view opening : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    if (const size_t at = xmp.find(opening);
        at != std::string_view::npos && at + opening.size() < xmp.size()) {
      return xmp[at + opening.size()] - '0';
    }
  }
  return 1;
}

}  // namespace

Orientation::Orientation(int number)
    : transposes_(number >= 5 && number <= 8),
      mirrors_{false, number == 3 || number == 4 || number == 7 || number == 8,
               number == 2 || number == 3 || number == 6 || number == 7} {}

Orientation Orientation::of_metadata(std::string_view exif, std::string_view xmp) {
  const std::optional<int> number = orientation_in_exif(exif);
  return Orientation(number ? *number : orientation_in_xmp(xmp));
}

Extent Orientation::turn(Extent extent) const {
  return transposes_ ? Extent{extent[0], extent[2], extent[1]} : extent;
}

// ATen cannot flip every type, and would use the threads that the model computes on.
at::Tensor Orientation::turn(const at::Tensor& pixels) const {
  if (!turns()) {
    return pixels;
  }
  const Extent upright = turn(Extent{1, pixels.size(1), pixels.size(2)});
  const int64_t height = upright[1], width = upright[2];
  at::Tensor result = at::empty({1, height, width, pixels.size(3)}, pixels.options());
  const int64_t pixel = pixels.size(3) * pixels.element_size(), row = pixels.size(2) * pixel;
  const int64_t down = transposes_ ? pixel : row, across = transposes_ ? row : pixel;
  const int64_t step = mirrors_[2] ? -across : across;
  const auto* in = static_cast<const char*>(pixels.const_data_ptr());
  auto* out = static_cast<char*>(result.data_ptr());
  for (int64_t y = 0; y < height; ++y) {
    int64_t from =
        (mirrors_[1] ? height - 1 - y : y) * down + (mirrors_[2] ? width - 1 : 0) * across;
    for (int64_t x = 0; x < width; ++x, from += step, out += pixel) {
      if (pixel == 3) {  // a memcpy of constant size is inlined
        std::memcpy(out, in + from, 3);
      } else {
        std::memcpy(out, in + from, pixel);
      }
    }
  }
  return result;
}

Box Orientation::to_upright(Box box, const Extent& stored) const {
  return mirrored(transposed(box), turn(stored));
}

Box Orientation::to_stored(Box box, const Extent& stored) const {
  return transposed(mirrored(box, turn(stored)));
}

Box Orientation::transposed(Box box) const {
  if (transposes_) {
    std::swap(box.begin[1], box.begin[2]);
    std::swap(box.size[1], box.size[2]);
  }
  return box;
}

Box Orientation::mirrored(Box box, const Extent& upright) const {
  for (size_t axis = 1; axis < 3; ++axis) {
    if (mirrors_[axis]) {
      box.begin[axis] = static_cast<double>(upright[axis]) - box.begin[axis] - box.size[axis];
    }
  }
  return box;
}

}  // namespace vitpar::data
