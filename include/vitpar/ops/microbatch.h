#pragma once

#include <cstdint>
#include <memory>

#include "vitpar/dist/parameter.h"
#include "vitpar/dist/sequence_layout.h"

namespace vitpar::ops {

// All that a forward knows besides its tensors. Backward uses the copy that forward captured.
struct Microbatch {
  dist::SequenceLayout layout;
  uint64_t seed = 0;  // of dropout
  // The number of the first sample, counted over the whole run; the others follow it. Dropout masks
  // are a function of it, so it must advance from step to step.
  int64_t first_sample = 0;
  // Never leave attention dropout to a fused GPU kernel, whose masks depend on the layout.
  bool deterministic = false;
  // If set, backward queues the linear layers' weight gradients here instead of computing them.
  std::shared_ptr<dist::DeferredWork> deferred;
};

}  // namespace vitpar::ops
