#pragma once

// The starting points of the planner's search.

#include <vector>

#include "graph.h"

namespace vitpar::schedule {

// Returns several different orders that fit the memory limit. Throws an InputError if the limit
// cannot hold one microbatch.
std::vector<Orders> seed_orders(const Graph& graph, double memory_limit);

}  // namespace vitpar::schedule
