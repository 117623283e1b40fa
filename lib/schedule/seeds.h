#pragma once

#include <vector>

#include "graph.h"

namespace vitpar::schedule {

// Different orders within the memory limit for the planner to start from.
// Throws an InputError if the limit cannot hold one microbatch.
std::vector<Orders> seed_orders(const Graph& graph, double memory_limit);

}  // namespace vitpar::schedule
