#pragma once

// Arrays of images or volumes, and what their axes mean.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "image_set.h"

namespace vitpar::data {

// An array in its file's byte order.
struct StoredArray {
  at::Tensor values;
  bool big_endian = false;

  // Returns a slice of `values` in this machine's byte order, as a copy if the bytes need swapping.
  at::Tensor native(const at::Tensor& part) const;
};

// Memory-maps the file, so a false size in its header cannot cause an allocation.
StoredArray open_npy(const std::string& path);

// Returns the file that holds a split's "images", "labels" or "targets", if there is one.
std::optional<std::string> find_array_file(const std::vector<std::filesystem::path>& files,
                                           Split split, std::string_view kind);

struct ArrayAxes {
  StoredArray array;  // [samples, depth, height, width, channels]
  bool is_volume = false;

  Extent extent() const {
    return {array.values.size(1), array.values.size(2), array.values.size(3)};
  }
  // uint8 values are scaled to the range 0 to 1, and other dtypes keep their values.
  Picture picture(int64_t sample) const {
    return picture_of(array.native(array.values[sample]),
                      array.values.scalar_type() == at::kByte ? kLevel : 1);
  }
};

// `array` is [N, (D,) H, W, (C)], or has its channels first. Throws where neither the shape nor the
// options say which.
ArrayAxes with_all_axes(const std::string& path, StoredArray array, const ImageOptions& options);

// Returns options with which `with_all_axes` gives every sample the same axes as the dataset.
ImageOptions with_settled_axes(ImageOptions options, const ImageSet::Info& set);

}  // namespace vitpar::data
