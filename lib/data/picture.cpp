#include "picture.h"

#include <ATen/Dispatch_v2.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "vitpar/core/span.h"

namespace vitpar::data {
namespace {

// The source pixels of one output pixel along an axis.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

std::vector<Taps> filter_taps(double begin, double size, int64_t available, int64_t count) {
  const double step = size / static_cast<double>(count);
  const double reach = std::max(step, 1.0);
  std::vector<Taps> all(count);
  for (int64_t i = 0; i < count; ++i) {
    const double centre = begin + (static_cast<double>(i) + 0.5) * step;
    auto& [first, weights] = all[i];
    first = std::clamp<int64_t>(std::llround(centre - reach), 0, available - 1);
    const auto end = std::clamp<int64_t>(std::llround(centre + reach), first + 1, available);
    for (int64_t j = first; j < end; ++j) {
      const double distance = std::abs(static_cast<double>(j) + 0.5 - centre) / reach;
      weights.push_back(static_cast<float>(std::max(1 - distance, 1e-9)));
    }
    const float total = std::reduce(weights.begin(), weights.end());
    for (float& weight : weights) {
      weight /= total;
    }
  }
  return all;
}

Span reach_of(const std::vector<Taps>& taps) {
  return {taps.front().first, taps.back().first + std::ssize(taps.back().weights)};
}

// values: [outer, the reach of the taps, inner]
std::vector<float> filter_axis(const std::vector<float>& values, const std::vector<Taps>& taps,
                               int64_t inner) {
  const Span reach = reach_of(taps);
  const int64_t outer = std::ssize(values) / reach.size() / inner;
  std::vector<float> result(outer * taps.size() * inner);
  float* out = result.data();
  for (int64_t i = 0; i < outer; ++i) {
    for (const auto& [first, weights] : taps) {
      const float* in = &values[(i * reach.size() + first - reach.begin) * inner];
      for (const float weight : weights) {
        for (int64_t j = 0; j < inner; ++j) {
          out[j] += weight * in[j];
        }
        in += inner;
      }
      out += inner;
    }
  }
  return result;
}

template <typename T>
Picture typed_picture(const at::Tensor& pixels, float scale) {
  const Extent extent{pixels.size(0), pixels.size(1), pixels.size(2)};
  const int64_t channels = pixels.size(3);
  const auto* data = static_cast<const T*>(pixels.const_data_ptr());
  const bool dense = pixels.stride(2) == channels && (channels == 1 || pixels.stride(3) == 1);
  return {extent, channels, [=](int64_t row, int64_t x, int64_t length, float* out) {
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
          }};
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
                        AT_EXPAND(AT_ALL_TYPES), at::kHalf, at::kUInt16, at::kUInt32);
}

Picture picture_of(std::vector<float> values, const Extent& extent, int64_t channels) {
  return {extent, channels,
          [=, own = std::make_shared<std::vector<float>>(std::move(values))](
              int64_t row, int64_t x, int64_t length, float* out) {
            std::copy_n(&(*own)[(row * extent[2] + x) * channels], length * channels, out);
          }};
}

Picture resample(const Picture& picture, const Box& box, const Extent& extent) {
  std::array<std::vector<Taps>, 3> taps;
  std::array<Span, 3> reach{};
  for (size_t axis = 0; axis < 3; ++axis) {
    taps[axis] = filter_taps(box.begin[axis], box.size[axis], picture.extent[axis], extent[axis]);
    reach[axis] = reach_of(taps[axis]);
  }
  // The outer axes go first: their loops are long, and they shrink what the last has to filter.
  const int64_t row_values = reach[2].size() * picture.channels;
  std::vector<float> values(reach[0].size() * reach[1].size() * row_values);
  float* out = values.data();
  for (int64_t z = reach[0].begin; z < reach[0].end; ++z) {
    for (int64_t y = reach[1].begin; y < reach[1].end; ++y, out += row_values) {
      picture.read(z * picture.extent[1] + y, reach[2].begin, reach[2].size(), out);
    }
  }
  if (picture.extent[0] > 1 || extent[0] > 1) {
    values = filter_axis(values, taps[0], reach[1].size() * row_values);
  }
  values = filter_axis(values, taps[1], row_values);
  return picture_of(filter_axis(values, taps[2], picture.channels), extent, picture.channels);
}

Picture fit(const Picture& picture, const Extent& extent) {
  if (picture.extent == extent) {
    return picture;
  }
  const size_t first_axis = extent[0] == 1 && picture.extent[0] == 1 ? 1 : 0;
  double zoom = INFINITY;
  for (size_t axis = first_axis; axis < 3; ++axis) {
    zoom = std::min(zoom,
                    static_cast<double>(picture.extent[axis]) / static_cast<double>(extent[axis]));
  }
  Box box{.size = {1, 1, 1}};
  for (size_t axis = first_axis; axis < 3; ++axis) {
    box.size[axis] = zoom * static_cast<double>(extent[axis]);
    box.begin[axis] = (static_cast<double>(picture.extent[axis]) - box.size[axis]) / 2;
  }
  return resample(picture, box, extent);
}

}  // namespace vitpar::data
