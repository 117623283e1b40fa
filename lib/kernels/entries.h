#pragma once

// The table through which every launch reaches a device's kernels.

#include "cpu_jobs.h"

namespace vitpar::ops::kernels {

// An entry is null where there is no such kernel.
struct Entries {
  // Returns the most parts into which a launch may split its rows.
  int64_t (*parts)(const Job& job, const Launch& launch) = nullptr;
  void (*run)(const Job& job, const Launch& launch) = nullptr;
  void (*attend)(const Attention& job) = nullptr;
  void (*multiply)(const Matmul& job) = nullptr;
  void (*multiply_batch)(const BatchedMatmul& job) = nullptr;
  void (*project)(const Projection& job) = nullptr;
  void (*attend_cached)(const CachedAttention& job) = nullptr;
};

// Tests put wrong or emulated kernels here, while no kernel is running.
Entries& cpu_entries();

}  // namespace vitpar::ops::kernels
