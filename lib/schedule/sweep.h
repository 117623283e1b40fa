#pragma once

// The planner's local search, which reorders passes to shorten the critical path.

#include <cstdint>
#include <vector>

#include "graph.h"

namespace vitpar::schedule {

// Improves orders that fit a memory limit, one sweep at a time.
class Sweeper {
 public:
  Sweeper(const Graph& graph, double memory_limit);

  // Goes through the step in time order, and lets a rank run a later pass first where that shortens
  // the longest path that the move affects. The result fits the limit and cannot deadlock. It is
  // usually faster, but not always, since the path lengths are estimates. A path that ends on a
  // rank counts as longer by that rank's margin, which makes the rank finish earlier.
  Orders forward(const Orders& orders, const std::vector<double>& margins);
  // Sweeps like `forward`, but from the end of the step, and so postpones passes.
  Orders backward(const Orders& orders, const std::vector<double>& margins);

  // The passes looked at so far: a measure of effort that is the same on every machine.
  int64_t steps() const { return steps_; }

 private:
  const Graph& graph_;
  Graph mirror_;  // with time running backward
  double memory_limit_;
  int64_t steps_ = 0;
};

}  // namespace vitpar::schedule
