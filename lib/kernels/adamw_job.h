#pragma once

// The arguments of the AdamW kernel, in the conventions of jobs.h.

#include <cstdint>

namespace vitpar::ops::kernels {

// Updates many parameters that lie in one flat buffer. A row is a chunk of `kChunk` elements. The
// gradient is only read.
struct AdamStep {
  // The kernel needs many registers, so on a GPU only small blocks can share a multiprocessor.
  static constexpr int64_t kChunk = 1024;
  // Each run of `kRun` elements gets one of three treatments.
  static constexpr int64_t kRun = 128;
  static constexpr uint8_t kLeave = 0, kUpdate = 1, kUpdateAndDecay = 2;

  int64_t size;
  float *weights, *gradient, *first, *second;
  void* narrow;  // a copy of the weights in the launch's type
  float gradient_factor, shrink, first_share, second_share, step, root_correction, epsilon;
  const uint8_t* treatments = nullptr;  // one for each run; null updates and decays them all
};

}  // namespace vitpar::ops::kernels
