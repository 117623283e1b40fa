#pragma once

// Predicts a schedule's timeline, bubble and peak memory from the costs of its passes.

#include <vector>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// When a pass starts and ends.
struct Interval {
  double start = 0;
  double end = 0;
};

// The result of simulating one step of a schedule.
struct Timeline {
  std::vector<std::vector<Interval>> passes;  // indexed like `Schedule::passes`
  double makespan = 0;                        // from the first start to the last end of any rank
  double span = 0;                  // the longest that one rank takes, first start to last end
  double bubble_rate = 0;           // 1 - the busiest rank's work / span, as the papers count
  double idle_share = 0;            // 1 - the ranks' mean work / makespan
  std::vector<double> peak_memory;  // by rank, between passes
};

// Simulates each rank's passes in order, each as early as its inputs allow.
Timeline simulate(const Schedule& schedule, const Costs& costs = {});

}  // namespace vitpar::schedule
