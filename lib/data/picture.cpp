// Pictures that read from a tensor of any strides, or from a vector of floats.

#include "picture.h"

#include <ATen/Dispatch_v2.h>

#include <algorithm>

namespace vitpar::data {
namespace {

template <typename T>
Picture typed_picture(const at::Tensor& pixels, float scale) {
  const Extent extent{pixels.size(0), pixels.size(1), pixels.size(2)};
  const int64_t channels = pixels.size(3);
  const auto* data = static_cast<const T*>(pixels.const_data_ptr());
  const bool dense = pixels.stride(2) == channels && (channels == 1 || pixels.stride(3) == 1);
  return {extent, channels,
          [=](int64_t row, int64_t x, int64_t length, float* out) {
            const auto strides = pixels.strides();
            const T* in =
                data + row / extent[1] * strides[0] + row % extent[1] * strides[1] + x * strides[2];
            if (dense) {
              for (int64_t i = 0; i < length * channels; ++i) {
                out[i] = static_cast<float>(in[i]) * scale;
              }
              return;
            }
            for (int64_t i = 0; i < length; ++i) {
              for (int64_t channel = 0; channel < channels; ++channel) {
                *out++ = static_cast<float>(in[i * strides[2] + channel * strides[3]]) * scale;
              }
            }
          },
          std::is_same_v<T, uint8_t>};
}

}  // namespace

std::vector<float> Picture::all_values() const {
  std::vector<float> values(rows() * row_values());
  for (int64_t row = 0; row < rows(); ++row) {
    read(row, 0, extent[2], &values[row * row_values()]);
  }
  return values;
}

Picture picture_of(const at::Tensor& pixels, float scale) {
  return AT_DISPATCH_V2(pixels.scalar_type(), "picture_of",
                        AT_WRAP([&] { return typed_picture<scalar_t>(pixels, scale); }),
                        AT_EXPAND(AT_ALL_TYPES), at::kHalf, at::kUInt16, at::kUInt32, at::kUInt64);
}

Picture picture_of(std::vector<float> values, const Extent& extent, int64_t channels) {
  return {extent, channels,
          [=, own = std::make_shared<std::vector<float>>(std::move(values))](
              int64_t row, int64_t x, int64_t length, float* out) {
            std::copy_n(&(*own)[(row * extent[2] + x) * channels], length * channels, out);
          }};
}

}  // namespace vitpar::data
