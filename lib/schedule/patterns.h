#pragma once

// Orders that follow a rule, with no search.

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

// For a graph of forwards: a microbatch starts only as often as the fullest rank finishes one.
Orders repeat_forwards(const Graph& graph);

// The blocks of V-Half and V-Min, repeated, with their warm-up and cool-down still loose.
Orders repeat_v_half(const Graph& graph);
Orders repeat_v_min(const Graph& graph);

}  // namespace vitpar::schedule
