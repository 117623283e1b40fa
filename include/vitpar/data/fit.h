#pragma once

// How a stored image is resized, cropped and padded for the model; see docs/image-processors.md.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace vitpar::data {

struct Fit {
  // Every mode but `crop` resizes the whole image as Pillow does, and then takes a centre crop.
  enum Mode : uint8_t {
    crop,           // the largest central part that has the model's proportions
    squash,         // to `size`, a height and a width
    shortest_edge,  // until the shortest edge is `size[0]`, or the longest is `size[1]`
    within,         // to the largest that fits into `size`, a height and a width
    none,
  };
  // Numbered as Pillow's resampling filters are.
  enum Filter : uint8_t { nearest, lanczos, bilinear, bicubic, box, hamming, mks2013, mks2021 };

  static constexpr std::array<std::string_view, 5> kModeNames{"crop", "squash", "shortest-edge",
                                                              "within", "none"};
  static constexpr std::array<std::string_view, 8> kFilterNames{
      "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "mks2013", "mks2021"};
  static constexpr int64_t kLargestSide = 1 << 20;

  Mode mode = crop;
  Filter filter = bilinear;
  // In `size` and `crop_size`, a single value stands for both the height and the width.
  std::vector<int64_t> size;       // empty: the model's
  std::vector<int64_t> crop_size;  // a centre crop taken first; black where the image is smaller
  // Whether a result that is too small is padded with the mean, below and to the right. Otherwise
  // it is centred on black.
  bool pads = false;
  bool reverses_channels = false;
  // Multiplies the stored values, which for an image count as 0 to 255, before normalisation. If it
  // is set, the mean and standard deviation must be given, on the rescaled scale.
  std::optional<double> rescale;

  bool operator==(const Fit&) const = default;
};

}  // namespace vitpar::data
