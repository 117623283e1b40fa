#pragma once

// The schedules that follow a fixed pattern and need no search.

#include <cstdint>
#include <functional>
#include <vector>

#include "graph.h"

namespace vitpar::schedule {

// One microbatch's block of passes, repeated: a lane's passes come at `offsets[lane]`, and then
// every `interval`. This cannot deadlock if no lane's offset is below those of its inputs.
Orders repeat_block(const Graph& graph, const std::vector<int64_t>& offsets, int64_t interval);

// For one stage per rank: `warm_up(rank)` forwards, then backwards and forwards in turn. If the
// graph has W passes, each follows its B by `weight_lag(rank)` microbatches.
Orders alternate(const Graph& graph, const std::function<int(int)>& warm_up,
                 const std::function<int(int)>& weight_lag = {});

Orders interleave(const Graph& graph);

// For a forward-only graph: microbatches start at the rate at which the rank with the most stages
// finishes them.
Orders repeat_forwards(const Graph& graph);

// These repeat the blocks of V-Half and V-Min. `compact` then closes the gaps in the warm-up and
// cool-down.
Orders repeat_v_half(const Graph& graph);
Orders repeat_v_min(const Graph& graph);

}  // namespace vitpar::schedule
