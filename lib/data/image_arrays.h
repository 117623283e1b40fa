#pragma once

// Arrays of images or volumes, and what their axes mean.

#include <string>

#include "image_set.h"

namespace vitpar::data {

// An array as its file has it.
struct StoredArray {
  at::Tensor values;
  bool big_endian = false;

  // A part of `values` in this machine's byte order, which is a copy if that is another.
  at::Tensor native(const at::Tensor& part) const;
};

// Memory-mapped. Nothing is allocated on the header's word.
StoredArray open_npy(const std::string& path);

struct ArrayAxes {
  StoredArray array;  // [samples, depth, height, width, channels]
  bool is_volume = false;

  Extent extent() const {
    return {array.values.size(1), array.values.size(2), array.values.size(3)};
  }
  // Bytes go to the scale 0 to 1, and other types stay as they are.
  Picture picture(int64_t sample) const {
    return picture_of(array.native(array.values[sample]),
                      array.values.scalar_type() == at::kByte ? kLevel : 1);
  }
};

// `array` is [N, (D,) H, W, (C)], or has its channels first. Throws where neither the shape nor the
// options say which.
ArrayAxes with_all_axes(const std::string& path, StoredArray array, const ImageOptions& options);

// The options with which `with_all_axes` gives any sample the axes of the set's.
ImageOptions with_settled_axes(ImageOptions options, const ImageSet::Info& set);

}  // namespace vitpar::data
