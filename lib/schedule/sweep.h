#pragma once

#include <cstdint>
#include <vector>

#include "graph.h"

namespace vitpar::schedule {

// Local search over orders that fit a memory limit.
class Sweeper {
 public:
  Sweeper(const Graph& graph, double memory_limit);

  // Goes through the step in time order, and lets a rank take a later pass first where that
  // shortens the longest path that the move changes. The result fits the limit and cannot deadlock.
  // It is usually faster, but not always, since the paths are estimates.
  // A path that ends on a rank counts as longer by that rank's margin, which hurries the rank.
  Orders forward(const Orders& orders, const std::vector<double>& margins);
  // The same from the end of the step, which postpones passes.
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
