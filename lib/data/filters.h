#pragma once

// The resampling filters with which pictures are resized.

#include <cmath>
#include <numbers>
#include <span>

#include "vitpar/data/fit.h"

namespace vitpar::data {

// The filter's radius in source pixels, before it is widened for downsampling.
inline double filter_support(Fit::Filter filter) {
  constexpr std::array<double, Fit::kFilterNames.size()> kSupports{0, 3, 1, 2, 0.5, 1, 2.5, 4.5};
  return kSupports[filter];
}

// John Costella's Magic Kernel Sharp: a quadratic B-spline, sharpened by a few taps.
inline double magic_kernel_sharp(double x, std::span<const double> taps) {
  double sum = 0;
  x += static_cast<double>(taps.size() - 1) / 2;
  for (size_t i = 0; i < taps.size(); ++i) {
    const double distance = std::abs(x - static_cast<double>(i));
    const double rest = std::fmax(1.5 - distance, 0);
    sum += taps[i] * (distance < 0.5 ? 0.75 - distance * distance : rest * rest / 2);
  }
  return sum;
}

// The unnormalised weight of a source pixel at the offset `x` from the output pixel.
inline double filter_weight(Fit::Filter filter, double x) {
  const auto sinc = [](double at) {
    return at == 0 ? 1 : std::sin(at * std::numbers::pi) / (at * std::numbers::pi);
  };
  const double distance = std::abs(x);
  if (filter != Fit::nearest && distance > filter_support(filter)) {
    return 0;
  }
  switch (filter) {
    case Fit::nearest:
      return 1;
    case Fit::box:
      return x > -0.5 ? 1 : 0;
    case Fit::bilinear:
      return 1 - distance;
    case Fit::hamming:  // Pillow's two constants are floats
      return sinc(x) * (double{0.54F} + double{0.46F} * std::cos(x * std::numbers::pi));
    case Fit::bicubic:  // Keys' spline with a = -1/2
      return distance < 1 ? 1 + distance * distance * (1.5 * distance - 2.5)
                          : 2 - distance * (4 - distance * (2.5 - distance / 2));
    case Fit::lanczos:
      return sinc(x) * sinc(x / 3);
    case Fit::mks2013:
      return magic_kernel_sharp(x, std::array{-1.0, 6.0, -1.0}) / 4;
    case Fit::mks2021:
      return magic_kernel_sharp(x, std::array{-1.0, 6.0, -35.0, 204.0, -35.0, 6.0, -1.0}) / 144;
  }
  return 0;
}

}  // namespace vitpar::data
