// Times a schedule by running each pass as soon as its rank and its inputs are ready.

#include "vitpar/schedule/simulate.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "graph.h"
#include "vitpar/core/error.h"

namespace vitpar::schedule {

Timing time_passes(const Graph& graph, const Orders& orders, std::vector<double> clock) {
  Timing timing{std::vector<double>(graph.pass_count()), std::vector<double>(graph.pass_count())};
  timing.sequence.reserve(graph.pass_count());
  std::vector<int> done(graph.lanes.size());
  std::vector<size_t> position(graph.ranks);
  clock.resize(graph.ranks);
  const auto missing_input = [&](int lane) {
    return std::ranges::find_if(graph.lanes[lane].inputs, [&](const Edge& input) {
      return done[input.lane] <= done[lane] - input.lag;
    });
  };

  std::vector<int> awake(graph.ranks);
  std::iota(awake.begin(), awake.end(), 0);
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    for (size_t& at = position[rank]; at < orders[rank].size(); ++at) {
      const int index = orders[rank][at];
      const Lane& lane = graph.lanes[index];
      if (missing_input(index) != lane.inputs.end()) {
        break;
      }
      const int microbatch = done[index]++;
      const int pass = graph.id(index, microbatch);
      for (const Edge& input : lane.inputs) {
        if (microbatch >= input.lag) {
          clock[rank] =
              std::max(clock[rank],
                       timing.end[graph.id(input.lane, microbatch - input.lag)] + input.latency);
        }
      }
      timing.start[pass] = clock[rank];
      timing.end[pass] = clock[rank] += lane.duration;
      timing.sequence.push_back(pass);
      for (const Edge& output : lane.outputs) {
        if (graph.lanes[output.lane].rank != rank) {
          awake.push_back(graph.lanes[output.lane].rank);
        }
      }
    }
  }

  for (int rank = 0; rank < graph.ranks; ++rank) {
    if (position[rank] < orders[rank].size()) {
      const int lane = orders[rank][position[rank]];
      throw InputError(fmt::format(
          "the schedule deadlocks: rank {} cannot run {} before {}, which is never reached", rank,
          describe(graph.pass(graph.id(lane, done[lane]))),
          describe(graph.pass(
              graph.id(missing_input(lane)->lane, done[lane] - missing_input(lane)->lag)))));
    }
    if (!orders[rank].empty()) {
      timing.makespan = std::max(timing.makespan, clock[rank]);
      timing.span = std::max(timing.span, clock[rank] - timing.start[graph.id(orders[rank][0], 0)]);
    }
  }
  return timing;
}

Timeline simulate(const Schedule& schedule, const Costs& costs) {
  const Graph graph(schedule, costs);
  const Orders orders = graph.orders_of(schedule);
  const Timing timing = time_passes(graph, orders);
  Timeline timeline{.makespan = timing.makespan, .span = timing.span};
  double most_work = 0;
  double mean_work = 0;
  for (int rank = 0; rank < graph.ranks; ++rank) {
    auto& intervals = timeline.passes.emplace_back();
    double work = 0;
    for (const Pass& pass : schedule.passes[rank]) {
      const int id = graph.id(pass);
      intervals.push_back({timing.start[id], timing.end[id]});
      work += graph.lane_of(id).duration;
    }
    most_work = std::max(most_work, work);
    mean_work += work / graph.ranks;
    timeline.peak_memory.push_back(graph.peak_memory(orders[rank]));
  }
  const auto idle = [](double work, double time) { return work < time ? 1 - work / time : 0; };
  timeline.bubble_rate = idle(most_work, timeline.span);
  timeline.idle_share = idle(mean_work, timeline.makespan);
  return timeline;
}

}  // namespace vitpar::schedule
