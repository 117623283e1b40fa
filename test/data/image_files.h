#pragma once

#include <ATen/ATen.h>
#include <png.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string>

// clang-format off
#include <jpeglib.h>
// clang-format on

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

// The low `size` bytes of a number.
inline std::string packed(uint64_t number, int size, bool big_endian = false) {
  std::string bytes;
  for (int i = 0; i < size; ++i) {
    bytes += static_cast<char>(number >> (8 * (big_endian ? size - 1 - i : i)));
  }
  return bytes;
}

// An EXIF block with one entry.
inline std::string exif_bytes(int orientation, bool big_endian = false) {
  const auto field = [&](int number, int size) { return packed(number, size, big_endian); };
  return (big_endian ? "MM" : "II") + field(42, 2) + field(8, 4) + field(1, 2) + field(274, 2) +
         field(3, 2) + field(1, 4) + field(orientation, 2) + field(0, 6);
}

// A JPEG with the segment that holds EXIF or XMP.
inline std::string with_app1(const std::string& jpeg, const std::string& content) {
  return jpeg.substr(0, 2) + "\xFF\xE1" + packed(content.size() + 2, 2, true) + content +
         jpeg.substr(2);
}

inline std::string with_orientation(const std::string& jpeg, int orientation) {
  return with_app1(jpeg, std::string("Exif\0\0", 6) + exif_bytes(orientation, orientation % 2));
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

// pixels: bytes [height, width, 1 or 3]
inline std::string jpeg_bytes(const at::Tensor& pixels, bool progressive = false) {
  const at::Tensor dense = pixels.contiguous();
  jpeg_error_mgr errors{};
  jpeg_compress_struct state{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&state);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&state, &buffer, &size);
  state.image_height = static_cast<JDIMENSION>(dense.size(0));
  state.image_width = static_cast<JDIMENSION>(dense.size(1));
  state.input_components = static_cast<int>(dense.size(2));
  state.in_color_space = dense.size(2) == 3 ? JCS_RGB : JCS_GRAYSCALE;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 95, TRUE);
  if (progressive) {
    jpeg_simple_progression(&state);
  }
  jpeg_start_compress(&state, TRUE);
  for (int64_t y = 0; y < dense.size(0); ++y) {
    uint8_t* row = dense.data_ptr<uint8_t>() + y * dense.size(1) * dense.size(2);
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  std::string bytes(reinterpret_cast<const char*>(buffer), size);
  std::free(buffer);
  return bytes;
}

}  // namespace vitpar::data::checks
