#pragma once

// The time of one microbatch's passes through each part of a model.

#include "clock.h"
#include "parts.h"
#include "vitpar/estimate/step_time.h"

namespace vitpar::train {

struct PassTimes {
  StepTime forward, backward, weight;
  // The tensor traffic of `backward` that `weight` hides, where the two are one pass.
  double hidden = 0;

  void add(const PassTimes& other, double times = 1) {
    forward.add(other.forward, times);
    backward.add(other.backward, times);
    weight.add(other.weight, times);
    hidden += times * other.hidden;
  }
};

// Returns the times of each kind of part. They depend on the layout's microbatch size, its
// recomputation, and its tensor, Ulysses and ring degrees.
std::vector<PassTimes> time_passes(const ModelParts& parts, const Layout& layout,
                                   const Clock& clock);

}  // namespace vitpar::train
