// Places sends, receives and collectives among the passes, in the order of the simulated timeline.

#include "vitpar/schedule/transfers.h"

#include <algorithm>
#include <map>

#include "crossings.h"

namespace vitpar::schedule {

std::vector<Crossing> crossings_of(const Graph& graph) {
  std::vector<Crossing> crossings;
  for (const Link& link : graph.links) {
    if (link.payload == Payload::shared) {
      continue;
    }
    const bool is_gradient = link.payload == Payload::gradient;
    for (const int producer : link.producers) {
      for (const int consumer : link.consumers) {
        const Lane& from = graph.lanes[producer];
        const Lane& to = graph.lanes[consumer];
        for (int i = 0; i < graph.microbatches && from.rank != to.rank; ++i) {
          crossings.push_back({.producer = graph.id(producer, i),
                               .consumer = graph.id(consumer, i),
                               .send = {is_gradient, to.stage, i, to.rank},
                               .receive = {is_gradient, to.stage, i, from.rank}});
        }
      }
    }
  }
  return crossings;
}

// Every rank's program is a subsequence of one global sequence that a single thread could run, so
// the first unfinished instruction of that sequence can always proceed.
Program place_transfers(const Schedule& schedule, const Costs& costs) {
  const Graph graph(schedule, costs);
  Timing timing = time_passes(graph, graph.orders_of(schedule));
  // Stable, so that a pass that takes no time stays behind those that it waits for.
  std::ranges::stable_sort(timing.sequence, {}, [&](int pass) { return timing.end[pass]; });
  auto crossings = crossings_of(graph);
  std::ranges::stable_sort(crossings, {}, &Crossing::producer);

  std::vector<const Link*> feeds(graph.lanes.size());  // by lane: its collective, if it has one
  std::map<std::pair<Shared, int>, size_t> parts_ready;
  for (const Link& link : graph.links) {
    for (const int producer : link.producers) {
      feeds[producer] = link.payload == Payload::shared ? &link : feeds[producer];
    }
  }

  Program program(graph.ranks);
  for (const int pass : timing.sequence) {
    program[graph.lane_of(pass).rank].emplace_back(graph.pass(pass));
    for (const Crossing& crossing :
         std::ranges::equal_range(crossings, pass, {}, &Crossing::producer)) {
      program[crossing.sender()].emplace_back(Exchange{.sends = {crossing.send}});
      program[crossing.receiver()].emplace_back(Exchange{.receives = {crossing.receive}});
    }
    const int microbatch = graph.pass(pass).microbatch;
    if (const Link* link = feeds[pass / graph.microbatches];
        link != nullptr && ++parts_ready[{link->shared, microbatch}] == link->producers.size()) {
      for (auto& instructions : program) {
        instructions.emplace_back(Collective{link->shared, microbatch});
      }
    }
  }
  return program;
}

}  // namespace vitpar::schedule
