#pragma once

// What the optimizer's kernel is given, by the rules of jobs.h.

#include <cstdint>

namespace vitpar::ops::kernels {

// Updates many parameters that lie in one flat buffer. The rows are stretches of `kStretch`
// elements. The gradient is only read.
struct AdamStep {
  // The kernel needs many registers, so on a GPU only small blocks can share a multiprocessor.
  static constexpr int64_t kStretch = 1024;
  // What happens to a run of `kRun` elements.
  static constexpr int64_t kRun = 128;
  static constexpr uint8_t kLeave = 0, kUpdate = 1, kUpdateAndDecay = 2;

  int64_t size;
  float *weights, *gradient, *first, *second;
  void* narrow;  // a copy of the weights
  float gradient_factor, shrink, first_share, second_share, step, root_correction, epsilon;
  const uint8_t* treatments = nullptr;  // one for each run; null updates and decays them all
};

}  // namespace vitpar::ops::kernels
