#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace vitpar::data {

// How a stored image becomes the model's input; see docs/image-processors.md.
struct Fit {
  // All but `crop` resize the whole image as Pillow does, and then take the result's centre.
  enum Mode : uint8_t {
    crop,           // the largest central part that has the model's proportions
    squash,         // to `size`, a height and a width
    shortest_edge,  // until that edge is `size[0]`, or the longest is `size[1]`
    within,         // to the largest that fits into `size`, a height and a width
    none,
  };
  // By Pillow's numbers.
  enum Filter : uint8_t { nearest, lanczos, bilinear, bicubic, box, hamming, mks2013, mks2021 };

  static constexpr std::array<std::string_view, 5> kModeNames{"crop", "squash", "shortest-edge",
                                                              "within", "none"};
  static constexpr std::array<std::string_view, 8> kFilterNames{
      "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "mks2013", "mks2021"};
  static constexpr int64_t kLargestSide = 1 << 20;

  Mode mode = crop;
  Filter filter = bilinear;
  // In these two, one value stands for both a height and a width.
  std::vector<int64_t> size;       // empty: the model's
  std::vector<int64_t> crop_size;  // a centre to take first; black where the image is smaller
  // Whether a result that is too small is filled up with the mean, below and to the right.
  // Otherwise it is centred on black.
  bool pads = false;
  bool reverses_channels = false;
  // The mean and the deviation must then be given, and are those of the stored values times this.
  // An image's stored values count as 0 to 255.
  std::optional<double> rescale;

  bool operator==(const Fit&) const = default;
};

}  // namespace vitpar::data
