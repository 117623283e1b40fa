#include "plan.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include "patterns.h"
#include "sweep.h"
#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

constexpr double kPlannerSteps = 2.5e7;

struct Plan {
  Plan(const Graph& graph, Orders new_orders) : orders(std::move(new_orders)) {
    const Timing timing = time_passes(graph, orders);
    makespan = timing.makespan;
    span = timing.span;
  }

  bool beats(const Plan& other) const {
    const double rounding = 1e-12 * makespan;
    return makespan < other.makespan - rounding ||
           (makespan <= other.makespan + rounding && span < other.span - rounding);
  }

  Orders orders;
  double makespan, span;
};

double highest_peak(const Graph& graph, const Orders& orders) {
  double peak = 0;
  for (const auto& order : orders) {
    peak = std::max(peak, graph.peak_memory(order));
  }
  return peak;
}

// One microbatch's way through the pipeline, in whole ticks, so that ties are exact.
struct Block {
  std::vector<int64_t> offsets;  // by lane
  int64_t length = 1;
};

Block block_of(const Graph& graph, bool is_timed) {
  double total = 0;
  for (const Lane& lane : graph.lanes)
    total += lane.duration + (lane.inputs.empty() ? 0 : lane.inputs[0].latency);
  const auto ticks = [&](double time) -> int64_t {
    return total > 0 ? std::llround(time / total * 0x1p24) : 0;
  };
  Block block;
  for (const Lane& lane : graph.lanes) {
    int64_t offset = 0;
    for (const Edge& input : lane.inputs) {
      const int64_t hop = is_timed ? ticks(graph.lanes[input.lane].duration + input.latency) : 1;
      offset =
          std::max(offset, block.offsets[input.lane] + (lane.kind == PassKind::weight ? 0 : hop));
    }
    block.offsets.push_back(offset);
    block.length = std::max(block.length, offset + (is_timed ? ticks(lane.duration) : 1));
  }
  return block;
}

// The block repeated so that `depth` microbatches are on their way at once.
Orders at_depth(const Graph& graph, Block block, int depth) {
  for (int64_t& offset : block.offsets) {
    offset *= depth;
  }
  return repeat_block(graph, block.offsets, block.length);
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

Plan improve(const Graph& graph, Sweeper& sweeper, Plan best, int rounds, double last_step) {
  Orders orders = best.orders;
  for (int idle = 0; idle < rounds && sweeper.steps() < last_step; ++idle) {
    const Orders before = orders;
    for (const auto sweep : {&Sweeper::forward, &Sweeper::backward}) {
      orders = (sweeper.*sweep)(orders);
      if (Plan next(graph, orders); next.beats(best)) {
        best = std::move(next);
        idle = -1;
      }
    }
    if (orders == before) {
      break;
    }
  }
  return best;
}

}  // namespace

Orders plan(const Graph& graph, double memory_limit, double effort) {
  const int stages = static_cast<int>(graph.rank_of_stage.size());
  const double least = highest_peak(graph, at_depth(graph, block_of(graph, false), 1));
  require(fits(least, memory_limit), "a memory limit of ", memory_limit,
          " cannot hold one microbatch, which needs ", least);
  std::vector<Orders> seeds;
  for (const bool is_timed : {false, true}) {
    const Block block = block_of(graph, is_timed);
    int low = 1, high = 4 * stages;
    while (low < high) {
      const int depth = (low + high + 1) / 2;
      if (fits(highest_peak(graph, at_depth(graph, block, depth)), memory_limit))
        low = depth;
      else
        high = depth - 1;
    }
    for (int depth : {low, std::max(1, low - 1)}) {
      seeds.push_back(at_depth(graph, block, depth));
      seeds.push_back(postpone_weights(graph, seeds.back(), memory_limit));
    }
  }
  Sweeper sweeper(graph, memory_limit);
  std::optional<Plan> best;
  int i = 0;
  for (auto& seed : seeds) {
    Plan next =
        improve(graph, sweeper, Plan(graph, seed), 4, effort * kPlannerSteps * ++i / seeds.size());
    if (!best || next.beats(*best))
      best = std::move(next);
  }
  return best->orders;
}

Orders compact(const Graph& graph, const Orders& orders) {
  Sweeper sweeper(graph, highest_peak(graph, orders));
  return improve(graph, sweeper, Plan(graph, orders), 1, kPlannerSteps).orders;
}

}  // namespace vitpar::schedule
