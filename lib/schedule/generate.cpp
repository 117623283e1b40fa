// Maps each kind of schedule to its placement of stages and to its pattern or planner.

#include "vitpar/schedule/generate.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "patterns.h"
#include "plan.h"
#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

constexpr std::array<std::string_view, all_kinds.size()> kKindNames{
    "gpipe", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-1p", "zb-2p", "zb-v", "v-half", "v-min"};

bool is_v(Kind kind) { return kind == Kind::zb_v || kind == Kind::v_half || kind == Kind::v_min; }

Orders orders_for(Kind kind, const Request& request, const Graph& graph) {
  const int p = request.ranks;
  switch (kind) {
    case Kind::gpipe:
      return alternate(graph, [&](int) { return request.microbatches; });
    case Kind::one_f_one_b:
      return alternate(graph, [&](int r) { return p - r; });
    case Kind::interleaved:
      return request.chunks == 1 ? orders_for(Kind::one_f_one_b, request, graph)
                                 : interleave(graph);
    case Kind::zb_h1:
      return alternate(graph, [&](int r) { return p - r; }, [](int r) { return r; });
    case Kind::zb_h2:
      return alternate(graph, [&](int r) { return 2 * (p - r) - 1; }, [](int r) { return 2 * r; });
    case Kind::v_half:
      return compact(graph, repeat_v_half(graph));
    case Kind::v_min:
      return compact(graph, repeat_v_min(graph));
    case Kind::zb_1p:
    case Kind::zb_2p:
    case Kind::zb_v:
      break;
  }
  require(std::isfinite(request.effort) && request.effort >= 0,
          "the planner's effort must be finite and not negative, not ", request.effort);
  return plan(graph, request.memory_limit.value_or(default_memory_limit(kind, request)),
              request.effort);
}

}  // namespace

bool is_planned(Kind kind) {
  return kind == Kind::zb_1p || kind == Kind::zb_2p || kind == Kind::zb_v;
}

bool splits_backward(Kind kind) {
  return kind != Kind::gpipe && kind != Kind::one_f_one_b && kind != Kind::interleaved;
}

std::string_view name_of(Kind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

Kind kind_named(std::string_view name) {
  std::string names;
  for (const Kind kind : all_kinds) {
    if (name_of(kind) == name) {
      return kind;
    }
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name_of(kind));
  }
  throw InputError(fmt::format("there is no schedule '{}'; the kinds are {}", name, names));
}

std::vector<int> placement(Kind kind, int ranks, int chunks) {
  if (kind != Kind::interleaved) {
    chunks = is_v(kind) ? 2 : 1;
  }
  require_counts(ranks, int64_t{ranks} * chunks, 1);
  std::vector<int> rank_of_stage;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    for (int rank = 0; rank < ranks; ++rank) {
      rank_of_stage.push_back(is_v(kind) && chunk == 1 ? ranks - 1 - rank : rank);
    }
  }
  return rank_of_stage;
}

double default_memory_limit(Kind kind, const Request& request, std::optional<int> pending) {
  const auto rank_of_stage = placement(kind, request.ranks, request.chunks);
  const auto costs = stage_costs(request.costs, static_cast<int>(rank_of_stage.size()));
  std::vector<double> held(request.ranks);
  for (size_t stage = 0; stage < costs.size(); ++stage) {
    const int rank = rank_of_stage[stage];
    const int in_flight =
        (is_v(kind) ? request.ranks : request.ranks - rank) * (kind == Kind::zb_2p ? 2 : 1);
    const StageCosts& cost = costs[stage];
    held[rank] += (pending.value_or(in_flight) - 1) * cost.held_for_backward +
                  std::max(cost.held_for_backward, cost.held_for_weight);
  }
  return std::ranges::max(held);
}

double vocabulary_memory(Kind kind, const Request& request) {
  if (request.vocabulary == Vocabulary::none) {
    return 0;
  }
  const auto stages = static_cast<int>(placement(kind, request.ranks, request.chunks).size());
  return request.costs.vocabulary.held +
         vocabulary_delay(request.vocabulary, request.ranks, stages, 0) *
             default_memory_limit(kind, request, 1);
}

Schedule generate(Kind kind, const Request& request) {
  const Graph graph(placement(kind, request.ranks, request.chunks), request.ranks,
                    request.microbatches, splits_backward(kind) ? Backward::split : Backward::full,
                    is_planned(kind) ? request.costs : Costs{});
  return with_vocabulary(graph.schedule_of(orders_for(kind, request, graph)), request.vocabulary,
                         request.costs, /*is_draft=*/request.effort == 0);
}

Schedule forward_only(const std::vector<int>& rank_of_stage, int microbatches) {
  const int ranks = rank_of_stage.empty() ? 0 : std::ranges::max(rank_of_stage) + 1;
  const Graph graph(rank_of_stage, ranks, microbatches, Backward::none, {});
  return graph.schedule_of(repeat_forwards(graph));
}

}  // namespace vitpar::schedule
