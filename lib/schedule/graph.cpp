#include "graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

constexpr int64_t kMostForwards = int64_t{1} << 26;

const char* letters_of(PassKind kind) {
  switch (kind) {
    case PassKind::forward:
      return "F";
    case PassKind::backward:
      return "B";
    case PassKind::weight:
      return "W";
    case PassKind::full_backward:
      return "B+W";
  }
  return "an unknown pass";
}

Backward backward_of(const Schedule& schedule) {
  for (const auto& passes : schedule.passes) {
    for (const Pass& pass : passes) {
      if (pass.kind != PassKind::forward) {
        return pass.kind == PassKind::full_backward ? Backward::full : Backward::split;
      }
    }
  }
  return Backward::none;
}

bool is_cost(double value) { return std::isfinite(value) && value >= 0; }

}  // namespace

std::string describe(const Pass& pass) {
  return concat(letters_of(pass.kind), " of stage ", pass.stage, ", microbatch ", pass.microbatch);
}

void require_counts(int ranks, int64_t stages, int microbatches) {
  require(ranks >= 1 && stages >= 1 && microbatches >= 1,
          "a schedule needs at least one rank, stage and microbatch, not ", ranks, ", ", stages,
          " and ", microbatches);
  require(stages <= kMostForwards / microbatches, "a schedule of ", stages, " stages x ",
          microbatches, " microbatches is too large; the product may be at most ", kMostForwards);
}

std::vector<StageCosts> stage_costs(const Costs& costs, int stages) {
  require(is_cost(costs.link), "the link's latency must be finite and not negative, not ",
          costs.link);
  if (costs.stages.empty()) {
    return std::vector<StageCosts>(stages);
  }
  require(std::cmp_equal(costs.stages.size(), stages), "there are costs for ", costs.stages.size(),
          " stages, but the schedule has ", stages);
  for (int stage = 0; stage < stages; ++stage) {
    const auto& [forward, backward, weight, for_backward, for_weight] = costs.stages[stage];
    for (const double value : {forward, backward, weight, for_backward, for_weight}) {
      require(is_cost(value), "the costs of stage ", stage,
              " must be finite and not negative, but one is ", value);
    }
  }
  return costs.stages;
}

Graph::Graph(std::vector<int> placement, int rank_count, int microbatch_count, Backward backward,
             const Costs& costs)
    : rank_of_stage(std::move(placement)),
      ranks(rank_count),
      microbatches(microbatch_count),
      lanes_of_stage_(rank_of_stage.size()) {
  const int stages = static_cast<int>(rank_of_stage.size());
  require_counts(ranks, stages, microbatches);
  const auto cost = stage_costs(costs, stages);
  // Links each lane to the one before it on a microbatch's way, which is `last`.
  int last = -1;
  const auto follow = [&](Cargo cargo) {
    const int producer = std::exchange(last, lane_count() - 1);
    if (producer >= 0) {
      add_link({cargo, {producer}, {last}}, costs.link);
    }
  };

  for (int stage = 0; stage < stages; ++stage) {
    require(rank_of_stage[stage] >= 0 && rank_of_stage[stage] < ranks, "stage ", stage,
            " is on rank ", rank_of_stage[stage], ", but the ranks are 0 to ", ranks - 1);
    add_lane(PassKind::forward, stage, cost[stage].forward,
             backward == Backward::none ? 0 : cost[stage].held_for_backward);
    follow(Cargo::activation);
  }
  for (int stage = stages - 1; stage >= 0 && backward != Backward::none; --stage) {
    const StageCosts& c = cost[stage];
    if (backward == Backward::full) {
      add_lane(PassKind::full_backward, stage, c.backward + c.weight, -c.held_for_backward);
    } else {
      add_lane(PassKind::backward, stage, c.backward, c.held_for_weight - c.held_for_backward);
    }
    follow(stage == stages - 1 ? Cargo::saved : Cargo::gradient);
    if (backward == Backward::split) {
      add_lane(PassKind::weight, stage, c.weight, -c.held_for_weight);
      add_link({Cargo::saved, {last}, {lane_count() - 1}}, costs.link);
    }
  }
}

Graph::Graph(const Schedule& schedule, const Costs& costs)
    : Graph(schedule.rank_of_stage, schedule.ranks(), schedule.microbatches, backward_of(schedule),
            costs) {}

void Graph::add_lane(PassKind kind, int stage, double duration, double memory_change) {
  lanes_of_stage_[stage].push_back(lane_count());
  lanes.push_back({kind, stage, rank_of_stage[stage], duration, memory_change});
}

void Graph::add_link(const Link& link, double latency) {
  links.push_back(link);
  for (const int producer : link.producers) {
    for (const int consumer : link.consumers) {
      const double delay = lanes[producer].rank == lanes[consumer].rank ? 0 : latency;
      lanes[producer].outputs.push_back({consumer, delay});
      lanes[consumer].inputs.push_back({producer, delay});
    }
  }
}

std::optional<int> Graph::find_lane(PassKind kind, int stage) const {
  if (stage >= 0 && std::cmp_less(stage, lanes_of_stage_.size())) {
    for (const int lane : lanes_of_stage_[stage]) {
      if (lanes[lane].kind == kind) {
        return lane;
      }
    }
  }
  return std::nullopt;
}

Orders Graph::orders_of(const Schedule& schedule) const {
  Orders orders(ranks);
  std::vector<int> taken(lanes.size());
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Pass& step : schedule.passes[rank]) {
      const auto refuse = [&](const auto&... why) {
        throw InputError(concat("rank ", rank, " runs ", describe(step), why...));
      };
      if (step.stage < 0 || step.stage >= schedule.stages() || step.microbatch < 0 ||
          step.microbatch >= microbatches) {
        refuse(", but there are ", schedule.stages(), " stages and ", microbatches,
               " microbatches");
      }
      const auto lane = find_lane(step.kind, step.stage);
      if (!lane) {
        refuse(", but a schedule must split all its backward passes or none");
      } else if (lanes[*lane].rank != rank) {
        refuse(", but that stage is on rank ", lanes[*lane].rank);
      } else if (step.microbatch < taken[*lane]) {
        refuse(" twice");
      } else if (step.microbatch > taken[*lane]) {
        refuse(" before microbatch ", taken[*lane], "; passes must come in microbatch order");
      }
      ++taken[*lane];
      orders[rank].push_back(*lane);
    }
  }
  for (int lane = 0; lane < lane_count(); ++lane) {
    if (taken[lane] < microbatches) {
      throw InputError(
          concat("rank ", lanes[lane].rank, " never runs ", describe(pass(id(lane, taken[lane])))));
    }
  }
  return orders;
}

Schedule Graph::schedule_of(const Orders& orders) const {
  Schedule schedule{microbatches, rank_of_stage, std::vector<std::vector<Pass>>(ranks)};
  std::vector<int> taken(lanes.size());
  for (int rank = 0; rank < ranks; ++rank) {
    for (const int lane : orders[rank]) {
      schedule.passes[rank].push_back({lanes[lane].kind, lanes[lane].stage, taken[lane]++});
    }
  }
  return schedule;
}

double Graph::peak_memory(const std::vector<int>& order) const {
  double held = 0;
  double peak = 0;
  for (const int lane : order) {
    held += lanes[lane].memory_change;
    peak = std::max(peak, held);
  }
  return peak;
}

double Graph::highest_peak(const Orders& orders) const {
  double peak = 0;
  for (const auto& order : orders) {
    peak = std::max(peak, peak_memory(order));
  }
  return peak;
}

}  // namespace vitpar::schedule
