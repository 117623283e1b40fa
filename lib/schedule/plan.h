#pragma once

// The planner, which searches for zero-bubble schedules within a memory limit.

#include "graph.h"

namespace vitpar::schedule {

// Returns the orders with the least makespan, then the least span, that a search finds within the
// memory limit. The graph must split its backward passes.
Orders plan(const Graph& graph, double memory_limit, double effort);

// Closes the gaps in `orders` without raising the highest peak of memory.
Orders compact(const Graph& graph, const Orders& orders);

}  // namespace vitpar::schedule
