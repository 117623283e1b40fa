#pragma once

// What the optimizer's kernel is given, by the rules of jobs.h.

#include <cstdint>

namespace vitpar::ops::kernels {

// The rows are stretches of `kStretch` elements.
struct AdamStep {
  static constexpr int64_t kStretch = 4096;

  int64_t size;
  float *weights, *gradient, *first, *second;
  void* narrow;  // a copy of the weights
  float gradient_factor, shrink, first_share, second_share, step, root_correction, epsilon;
};

}  // namespace vitpar::ops::kernels
