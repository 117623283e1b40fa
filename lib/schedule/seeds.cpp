// Makes the planner's seeds by repeating one microbatch's passes at several pipeline depths.

#include "seeds.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <utility>

#include "patterns.h"
#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

// One microbatch's path through an empty pipeline, in whole ticks so that ties are exact.
struct Block {
  std::vector<int64_t> offsets, durations;  // by lane
  int64_t length = 1;
};

// Without `is_timed`, each pass takes one tick and a link none.
Block block_of(const Graph& graph, bool is_timed) {
  double longest = 0;
  for (const Lane& lane : graph.lanes) {
    longest = std::max(longest, lane.duration);
    for (const Edge& input : lane.inputs) {
      longest = std::max(longest, input.latency);
    }
  }
  // The finest resolution at which the multiplications in `at_depth` stay far below 2^63.
  const double resolution = 0x1p30 / graph.lane_count();
  const auto ticks = [&](double time) -> int64_t {
    return is_timed && time > 0 ? std::llround(time / longest * resolution) : !is_timed;
  };

  Block block;
  for (const Lane& lane : graph.lanes) {
    int64_t offset = 0;
    for (const Edge& input : lane.inputs) {
      // A W shares the slot of its B, so that it frees memory before the next F.
      const double hop = graph.lanes[input.lane].duration + input.latency;
      offset = std::max(
          offset, block.offsets[input.lane] + (lane.kind == PassKind::weight ? 0 : ticks(hop)));
    }
    block.offsets.push_back(offset);
    block.durations.push_back(ticks(lane.duration));
    block.length = std::max(block.length, offset + block.durations.back());
  }
  return block;
}

// Repeats the block so that `depth` microbatches are in flight at once.
Orders at_depth(const Graph& graph, Block block, int depth) {
  for (int64_t& offset : block.offsets) {
    offset *= depth;
  }
  return repeat_block(graph, block.offsets, block.length);
}

// Finds by bisection a depth up to `most` that fits the memory limit. Depth 1 must fit.
int deepest(const Graph& graph, const Block& block, int most, double memory_limit) {
  int least = 1;
  for (int depth = most; least < most; depth = (least + most + 1) / 2) {
    if (fits(graph.highest_peak(at_depth(graph, block, depth)), memory_limit)) {
      least = depth;
    } else {
      most = depth - 1;
    }
  }
  return least;
}

// Lets each rank begin with as many forwards as fit in memory and in the time until the first
// microbatch comes back. Sweeps alone find such a run of forwards one rank at a time.
Orders fill_warm_up(const Graph& graph, const Block& block, Orders orders, double memory_limit) {
  // By lane: how many of its passes begin its rank's order.
  std::vector<int64_t> leading(graph.lanes.size());
  for (auto& order : orders) {
    const int first = order.front();
    auto end = std::ranges::find_if(order, [&](int lane) { return lane != first; });
    int64_t most =
        (block.offsets[*end] - block.offsets[first]) / std::max<int64_t>(1, block.durations[first]);
    for (const Edge& input : graph.lanes[first].inputs) {
      most = std::min(most, leading[input.lane]);
    }
    for (; end - order.begin() < std::min<int64_t>(most, graph.microbatches); ++end) {
      const auto next = std::find(end, order.end(), first);
      const double peak = graph.peak_memory({order.begin(), next});
      if (!fits(peak + graph.lanes[first].memory_change, memory_limit)) {
        break;
      }
      std::rotate(end, next, next + 1);
    }
    leading[first] = end - order.begin();
  }
  return orders;
}

// Puts each W as late as memory allows.
Orders postpone_weights(const Graph& graph, Orders orders, double memory_limit) {
  for (auto& order : orders) {
    std::deque<int> waiting;
    double memory = 0;
    for (const int lane : std::exchange(order, {})) {
      if (graph.lanes[lane].kind == PassKind::weight) {
        waiting.push_back(lane);
        continue;
      }
      memory += graph.lanes[lane].memory_change;
      for (; !waiting.empty() && !fits(memory, memory_limit); waiting.pop_front()) {
        memory += graph.lanes[waiting.front()].memory_change;
        order.push_back(waiting.front());
      }
      order.push_back(lane);
    }
    order.insert(order.end(), waiting.begin(), waiting.end());
  }
  return orders;
}

}  // namespace

std::vector<Orders> seed_orders(const Graph& graph, double memory_limit) {
  const double needed = graph.highest_peak(at_depth(graph, block_of(graph, false), 1));
  require(fits(needed, memory_limit), "a memory limit of ", memory_limit,
          " cannot hold one microbatch, which needs ", needed);

  std::vector<Orders> seeds;
  const auto add = [&](const Orders& orders) {
    if (std::ranges::find(seeds, orders) == seeds.end()) {
      seeds.push_back(orders);
    }
  };
  // One microbatch per stage keeps evenly loaded ranks busy. More hide latency and uneven costs.
  const int stages = static_cast<int>(graph.rank_of_stage.size());
  for (const bool is_timed : {false, true}) {
    const Block block = block_of(graph, is_timed);
    int depth = std::numeric_limits<int>::max();
    for (const int most : {std::max(4 * stages, graph.microbatches), 2 * stages, stages}) {
      if (most < depth) {
        depth = deepest(graph, block, most, memory_limit);
        const Orders orders = at_depth(graph, block, depth);
        add(fill_warm_up(graph, block, orders, memory_limit));
        add(orders);
        add(postpone_weights(graph, orders, memory_limit));
      }
    }
  }
  return seeds;
}

}  // namespace vitpar::schedule
