#pragma once

// Carries the sizes of a `Fit` over to a model with another input size.

#include <algorithm>
#include <array>
#include <cmath>

#include "vitpar/data/fit.h"

namespace vitpar::data {

// Scales the resize and the crop of a fit that makes images of the height and width `from`, so that
// it shows the same part of an image at the size `to`.
inline void scale_fit(Fit& fit, std::array<int64_t, 2> from, std::array<int64_t, 2> to) {
  const std::array zooms{static_cast<double>(to[0]) / static_cast<double>(from[0]),
                         static_cast<double>(to[1]) / static_cast<double>(from[1])};
  const auto scale = [&](std::vector<int64_t>& sides, bool are_edges) {
    if (!are_edges && !sides.empty()) {
      sides = {sides.front(), sides.back()};
    }
    for (size_t i = 0; i < sides.size(); ++i) {
      const double side =
          static_cast<double>(sides[i]) * (are_edges ? std::ranges::max(zooms) : zooms[i]);
      sides[i] = std::clamp<int64_t>(std::llround(side), 1, Fit::kLargestSide);
    }
  };
  scale(fit.size, fit.mode == Fit::shortest_edge);
  scale(fit.crop_size, false);
}

}  // namespace vitpar::data
