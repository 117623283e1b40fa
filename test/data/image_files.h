#pragma once

#include <ATen/ATen.h>
#include <png.h>

#include <numeric>
#include <string>

#include "vitpar/core/error.h"

namespace vitpar::data::checks {

// `type` is NumPy's name of the tensor's, such as "<f4".
inline std::string npy_bytes(const at::Tensor& values, const std::string& type,
                             bool fortran = false) {
  std::string header =
      concat("{'descr': '", type, "', 'fortran_order': ", fortran ? "True" : "False",
             ", 'shape': (", c10::Join(", ", values.sizes()), ",), }");
  header.resize(117, ' ');
  std::vector<int64_t> axes(values.dim());
  std::iota(axes.rbegin(), axes.rend(), 0);
  const auto stored = (fortran ? values.permute(axes) : values).contiguous();
  return std::string("\x93NUMPY\1\0v\0", 10) + header + "\n" +
         std::string(static_cast<const char*>(stored.const_data_ptr()), stored.nbytes());
}

// pixels: bytes [height, width, 1 to 4]
inline std::string png_bytes(const at::Tensor& pixels) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<uint32_t>(pixels.size(1)),
                  .height = static_cast<uint32_t>(pixels.size(0)),
                  .format = static_cast<uint32_t>(pixels.size(2) - 1)};
  std::string bytes(pixels.numel() * 2 + 1024, '\0');
  size_t size = bytes.size();
  require(png_image_write_to_memory(&image, bytes.data(), &size, 0,
                                    pixels.contiguous().const_data_ptr(), 0, nullptr) != 0,
          "cannot encode a PNG");
  return bytes.substr(0, size);
}

}  // namespace vitpar::data::checks
