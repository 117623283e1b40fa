// Builds the dependency graph of passes, and converts between schedules and orders of lanes.

#include "graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

constexpr int64_t kMostForwards = int64_t{1} << 26;

Vocabulary vocabulary_of(const Schedule& schedule) {
  if (!schedule.has(PassKind::softmax)) {
    return Vocabulary::none;
  }
  return schedule.has(PassKind::table) && !schedule.has(PassKind::combine)
             ? Vocabulary::two_barriers
             : Vocabulary::one_barrier;
}

bool is_cost(double value) { return std::isfinite(value) && value >= 0; }

}  // namespace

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
    case PassKind::embed:
      return "E";
    case PassKind::softmax:
      return "S";
    case PassKind::combine:
      return "C";
    case PassKind::table:
      return "T";
    case PassKind::embed_backward:
      return "G";
  }
  return "an unknown pass";
}

std::string describe(const Pass& pass) {
  return fmt::format("{}{}{}, microbatch {}", letters_of(pass.kind),
                     is_vocabulary(pass.kind) ? " of rank " : " of stage ", pass.stage,
                     pass.microbatch);
}

bool Schedule::has(PassKind kind) const {
  return std::ranges::any_of(passes, [&](const auto& own) {
    return std::ranges::find(own, kind, &Pass::kind) != own.end();
  });
}

double& Costs::time_of(PassKind kind, int stage) {
  switch (kind) {
    case PassKind::forward:
      return stages.at(stage).forward;
    case PassKind::backward:
    case PassKind::full_backward:
      return stages.at(stage).backward;
    case PassKind::weight:
      return stages.at(stage).weight;
    case PassKind::embed:
      return vocabulary.embed;
    case PassKind::softmax:
      return vocabulary.softmax;
    case PassKind::combine:
      return vocabulary.combine;
    case PassKind::table:
      return vocabulary.table;
    case PassKind::embed_backward:
      break;
  }
  return vocabulary.embed_backward;
}

Backward backward_of(const Schedule& schedule) {
  for (const auto& passes : schedule.passes) {
    for (const Pass& pass : passes) {
      if (pass.kind != PassKind::forward && !is_vocabulary(pass.kind)) {
        return pass.kind == PassKind::full_backward ? Backward::full : Backward::split;
      }
    }
  }
  return Backward::none;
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
  const VocabularyCosts& v = costs.vocabulary;
  for (const double value : {v.embed, v.softmax, v.combine, v.table, v.embed_backward, v.held}) {
    require(is_cost(value), "the vocabulary's costs must be finite and not negative, but one is ",
            value);
  }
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
             const Costs& costs, Vocabulary vocabulary)
    : rank_of_stage(std::move(placement)), ranks(rank_count), microbatches(microbatch_count) {
  const int stages = static_cast<int>(rank_of_stage.size());
  require_counts(ranks, stages, microbatches);
  lanes_of_stage_.resize(std::max(stages, ranks));
  const auto cost = stage_costs(costs, stages);
  const bool spreads = vocabulary != Vocabulary::none;
  const bool trains = backward != Backward::none;
  // `follow` makes the next lanes depend on the previous ones along a microbatch's path.
  std::vector<int> last;
  const auto follow = [&](const std::vector<int>& next, Payload payload, Shared shared = {}) {
    if (!last.empty()) {
      add_link({payload, last, next, shared}, costs.link);
    }
    last = next;
  };

  if (spreads) {
    last = add_lane_on_each_rank(PassKind::embed, costs.vocabulary.embed);
  }
  for (int stage = 0; stage < stages; ++stage) {
    require(rank_of_stage[stage] >= 0 && rank_of_stage[stage] < ranks, "stage ", stage,
            " is on rank ", rank_of_stage[stage], ", but the ranks are 0 to ", ranks - 1);
    follow({add_lane(PassKind::forward, stage, cost[stage].forward,
                     trains ? cost[stage].held_for_backward : 0)},
           stage == 0 ? Payload::shared : Payload::activation, Shared::embedding);
  }
  if (spreads) {
    for (int rank = 0; rank < ranks; ++rank) {
      const int embed = *find_lane(PassKind::embed, rank);
      const int first = *find_lane(PassKind::forward, 0);
      lanes[first].outputs.push_back({embed, 0, kEmbeddingsAhead});
      lanes[embed].inputs.push_back({first, 0, kEmbeddingsAhead});
    }
    last = add_head(last[0], trains, vocabulary == Vocabulary::one_barrier, costs);
  }
  for (int stage = stages - 1; stage >= 0 && trains; --stage) {
    const StageCosts& c = cost[stage];
    const int lane =
        backward == Backward::full
            ? add_lane(PassKind::full_backward, stage, c.backward + c.weight, -c.held_for_backward)
            : add_lane(PassKind::backward, stage, c.backward,
                       c.held_for_weight - c.held_for_backward);
    const Payload from_loss = spreads ? Payload::shared : Payload::saved;
    follow({lane}, stage == stages - 1 ? from_loss : Payload::gradient, Shared::hidden_gradient);
    if (backward == Backward::split) {
      add_link(
          {Payload::saved, last, {add_lane(PassKind::weight, stage, c.weight, -c.held_for_weight)}},
          0);
    }
  }
  if (spreads && trains) {
    follow(add_lane_on_each_rank(PassKind::embed_backward, costs.vocabulary.embed_backward),
           Payload::shared, Shared::embedding_gradient);
  }
}

Graph::Graph(const Schedule& schedule, const Costs& costs)
    : Graph(schedule.rank_of_stage, schedule.ranks(), schedule.microbatches, backward_of(schedule),
            costs, vocabulary_of(schedule)) {}

std::vector<int> Graph::add_head(int last_forward, bool trains, bool combines, const Costs& costs) {
  const VocabularyCosts& c = costs.vocabulary;
  const auto softmax = add_lane_on_each_rank(PassKind::softmax, c.softmax, trains ? c.held : 0);
  add_link({Payload::shared, {last_forward}, softmax, Shared::hidden}, costs.link);
  auto finishers = combines ? add_lane_on_each_rank(PassKind::combine, c.combine)
                            : add_lane_on_each_rank(PassKind::table, c.table, -c.held);
  add_link({Payload::shared, softmax, finishers, Shared::statistics}, costs.link);
  for (int rank = 0; combines && trains && rank < ranks; ++rank) {
    add_link(
        {Payload::saved, {finishers[rank]}, {add_lane(PassKind::table, rank, c.table, -c.held)}},
        0);
  }
  return finishers;
}

int Graph::add_lane(PassKind kind, int stage, double duration, double memory_change) {
  lanes_of_stage_[stage].push_back(lane_count());
  lanes.push_back(
      {kind, stage, is_vocabulary(kind) ? stage : rank_of_stage[stage], duration, memory_change});
  return lane_count() - 1;
}

std::vector<int> Graph::add_lane_on_each_rank(PassKind kind, double duration,
                                              double memory_change) {
  std::vector<int> added(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    added[rank] = add_lane(kind, rank, duration, memory_change);
  }
  return added;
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
        throw InputError(
            fmt::format("rank {} runs {}{}", rank, describe(step), (fmt::to_string(why) + ...)));
      };
      if (step.stage < 0 || step.stage >= schedule.stages() || step.microbatch < 0 ||
          step.microbatch >= microbatches) {
        refuse(", but there are ", schedule.stages(), " stages and ", microbatches,
               " microbatches");
      }
      const auto lane = find_lane(step.kind, step.stage);
      if (!lane) {
        refuse(is_vocabulary(step.kind)
                   ? ", which is no part of this schedule"
                   : ", but a schedule must split all its backward passes or none");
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
      throw InputError(fmt::format("rank {} never runs {}", lanes[lane].rank,
                                   describe(pass(id(lane, taken[lane])))));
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
