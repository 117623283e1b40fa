#pragma once

// `Picture`, an image or volume whose rows are computed on demand, and how it is resampled.

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <vector>

#include "vitpar/data/fit.h"

namespace vitpar::data {

using Extent = std::array<int64_t, 3>;  // depth, height and width; a flat image has the depth 1

// One step of an 8-bit value, on the scale 0 to 1.
inline constexpr float kLevel = 1.0F / 255;

// The byte nearest to a value on the scale 0 to 1.
inline int nearest_level(float value) { return static_cast<int>(value * 510 + 1) >> 1; }

// An image or a volume, of which only the pixels that are asked for are read or made. One thread
// at a time may read it.
struct Picture {
  Extent extent{};
  int64_t channels = 0;
  // Writes `length` pixels of the row z * height + y, starting at column `x`, channels last.
  std::function<void(int64_t row, int64_t x, int64_t length, float* out)> read;
  bool from_bytes = false;  // whether the stored values are bytes
  bool blended = false;     // whether a value may be a mix of several stored ones

  int64_t rows() const { return extent[0] * extent[1]; }
  int64_t row_values() const { return extent[2] * channels; }
  std::vector<float> all_values() const;
};

// pixels: [depth, height, width, channels], with any strides. Values are multiplied by `scale`.
Picture picture_of(const at::Tensor& pixels, float scale);
Picture picture_of(std::vector<float> values, const Extent& extent, int64_t channels);

// A region of a picture, in pixels.
struct Box {
  std::array<double, 3> begin{};
  std::array<double, 3> size{};
};

// The largest central part of `source` with the proportions of `extent`.
Box central_box(const Extent& source, const Extent& extent);

// Resamples the box to `extent`. As in Pillow, the filter widens when it downsamples. The bilinear
// filter reads up to `filter_reach` pixels beyond the box.
Picture resample(const Picture& picture, const Box& box, const Extent& extent,
                 Fit::Filter filter = Fit::bilinear);
inline double filter_reach(double size, int64_t count) {
  return std::max(size / static_cast<double>(count), 1.0);
}

// The part of an image that a sample shows, which can be chosen before any pixel is decoded.
struct View {
  Extent extent{};
  std::function<Box(const Extent& stored)> choose;
  // Whether a decoder may save work in ways that change the pixels slightly.
  bool may_approximate = false;
};

// ITU-R BT.601.
inline float luminance(const float* rgb) {
  return 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
}

}  // namespace vitpar::data
