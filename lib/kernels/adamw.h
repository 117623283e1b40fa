#pragma once

// The AdamW kernel, written in the vector primitives of rows.h. One pass over memory updates both
// moments, the weights and their low-precision copy.

#include "rows.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

template <typename T>
VITPAR_KERNEL void run_rows(const AdamStep& job, Span rows, float* /*sums*/) {
  const int64_t begin = rows.begin * AdamStep::kChunk, end = rows.end * AdamStep::kChunk;
  const Row<float> weights(job.weights, begin), gradient(job.gradient, begin),
      first(job.first, begin), second(job.second, begin);
  const Row<T> narrow(job.narrow, begin);
  for_columns((end < job.size ? end : job.size) - begin, [&](int64_t i, int64_t n) {
    const uint8_t treatment = job.treatments != nullptr
                                  ? job.treatments[(begin + i) / AdamStep::kRun]
                                  : uint8_t{AdamStep::kUpdateAndDecay};
    if (treatment == AdamStep::kLeave) {
      return;
    }
    const V shrink(treatment == AdamStep::kUpdateAndDecay ? job.shrink : 1.0F);
    const V grad = gradient.get(i, n) * V(job.gradient_factor);
    const V mean = fma(grad - first.get(i, n), V(job.first_share), first.get(i, n));
    const V square = fma(grad * grad - second.get(i, n), V(job.second_share), second.get(i, n));
    const V weight =
        weights.get(i, n) * shrink -
        V(job.step) * mean / fma(sqrt_of(square), V(job.root_correction), V(job.epsilon));
    first.set(i, n, mean);
    second.set(i, n, square);
    weights.set(i, n, weight);
    if (narrow) {
      narrow.set(i, n, weight);
    }
  });
}

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
