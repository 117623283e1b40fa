#pragma once

// Lower bounds on a layout's time and memory, which are much cheaper than its simulation.

#include "searcher.h"

namespace vitpar::train {

// Each bound is for the layout that `run` has at the time of the call.
struct Bounds {
  // One microbatch's seconds on a rank, however the model is cut.
  struct Work {
    double forward = 0, backward = 0;  // of the mean rank
    double busiest = 0;                // which cannot have a part of a block
    double lead = 0;                   // that the last rank waits for its first microbatch
  };

  // `whole` is the model on one pipeline rank.
  Work work_of(const ModelParts& parts, const Cut& whole) const;
  // Returns a time that no schedule and no cut beats. `held` is the mean pipeline rank's.
  double least_seconds(const Work& work, const RankParameters& held) const;
  // Returns the least time that a rule of whole matrices adds to the update.
  double least_matrix_seconds() const;
  // Returns what each rank's activations reach for certain. A planned schedule may use all of its
  // limit on any rank, once it is planned again from measured times.
  std::vector<double> least_activations(const schedule::Request& request, const Cut& cut) const;

  const LayoutSearch::Subject& subject;
  const RunOptions& run;
  const Clock& clock;
};

}  // namespace vitpar::train
