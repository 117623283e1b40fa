#pragma once

// How much of a held-out split an evaluation reads.

#include <cstdint>

#include "vitpar/translate/run.h"

namespace vitpar::train {

// Returns the samples of --eval-iters global batches, or the split's `size` if that is less.
inline int64_t evaluated_samples(const Batches& batches, int64_t size) {
  const bool is_whole_split = !batches.evaluated || *batches.evaluated > size / batches.size;
  return is_whole_split ? size : *batches.evaluated * batches.size;
}

}  // namespace vitpar::train
