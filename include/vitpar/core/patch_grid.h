#pragma once

// How an image or a volume is cut into patches.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

#include "vitpar/core/error.h"
#include "vitpar/core/span.h"

namespace vitpar {

inline int64_t product(const std::vector<int64_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// The sides of a patch: one for all axes, as in `16`, or one for each, as in `{2, 16, 16}`.
struct PatchSize {
  // NOLINTBEGIN(google-explicit-constructor)
  PatchSize(int64_t side) : sides{side} {}
  PatchSize(std::initializer_list<int64_t> each) : sides(each) {}
  PatchSize(std::vector<int64_t> each) : sides(std::move(each)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<int64_t> sides;
};

// The patches that cover an image, numbered in row-major order. Where a patch's side does not
// divide the image's, the last patches along that axis reach past the image into padding.
struct PatchGrid {
  PatchGrid() = default;
  PatchGrid(std::vector<int64_t> image, const PatchSize& size)
      : extent(std::move(image)),
        patch(size.sides.size() == 1 ? std::vector(extent.size(), size.sides[0]) : size.sides) {
    require(patch.size() == extent.size(), "--patch-dim has ", patch.size(),
            " sides, but the images have ", extent.size(), " axes; give one side, or one for each");
    for (const int64_t side : patch) {
      require(side > 0, "--patch-dim ", side, " is not positive");
    }
  }

  std::vector<int64_t> extent;  // {height, width} or {depth, height, width}
  std::vector<int64_t> patch;   // along the same axes

  // Returns the number of patches along each axis.
  std::vector<int64_t> counts() const {
    auto along = extent;
    for (size_t axis = 0; axis < along.size(); ++axis) {
      along[axis] = ceil_div(extent[axis], patch[axis]);
    }
    return along;
  }

  // Returns the extent with its padding.
  std::vector<int64_t> padded() const {
    auto along = extent;
    for (size_t axis = 0; axis < along.size(); ++axis) {
      along[axis] = round_up(extent[axis], patch[axis]);
    }
    return along;
  }

  int64_t count() const { return product(counts()); }
  int64_t patch_pixels() const { return product(patch); }
  bool is_padded() const { return padded() != extent; }
};

}  // namespace vitpar
