// Simulates a step's schedule in a time that does not grow with its microbatches.

#include "step_model.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::train {
namespace {

// Returns the microbatches of two steps that both reach the schedule's steady state, and end as the
// real step does. They are the real step's own if that is short.
std::pair<int, int> short_steps(const schedule::Request& request) {
  const int ranks = request.ranks;
  const auto rounds = [&](int least) { return static_cast<int>(round_up(least, ranks)); };
  const int shorter = rounds(std::max(3 * ranks, 16)) + request.microbatches % ranks;
  const int longer = shorter + rounds(32);
  return request.microbatches <= shorter + longer
             ? std::pair(request.microbatches, request.microbatches)
             : std::pair(shorter, longer);
}

}  // namespace

const Simulator::Pattern& Simulator::pattern(schedule::Kind kind,
                                             const schedule::Request& request) {
  const auto [entry, is_new] =
      patterns_.try_emplace({kind, request.ranks, request.chunks, request.microbatches});
  Pattern& found = entry->second;
  if (is_new) {
    found.schedule = generate(kind, {request.ranks, request.microbatches, request.chunks});
    found.warm_up.resize(found.schedule.stages());
    for (const auto& passes : found.schedule.passes) {
      for (auto pass = passes.begin(); pass->kind == schedule::PassKind::forward; ++pass) {
        ++found.warm_up[pass->stage];
      }
    }
  }
  return found;
}

const std::vector<int>& Simulator::warm_up(schedule::Kind kind, schedule::Request request) {
  request.microbatches = short_steps(request).first;
  return pattern(kind, request).warm_up;
}

Simulator::Outcome Simulator::run_whole(schedule::Kind kind, const schedule::Request& request) {
  const schedule::Timeline timeline = simulate(
      is_planned(kind) ? generate(kind, request)
                       : with_vocabulary(pattern(kind, request).schedule, request.vocabulary,
                                         request.costs, /*is_draft=*/true),
      request.costs);
  Outcome outcome{.makespan = timeline.makespan, .peak_memory = timeline.peak_memory};
  for (const auto& passes : timeline.passes) {
    outcome.ends.push_back(passes.back().end);
    outcome.passes += static_cast<double>(passes.size());
  }
  return outcome;
}

Simulator::Outcome Simulator::run(schedule::Kind kind, schedule::Request request) {
  const auto [shorter, longer] = short_steps(request);
  const int all = std::exchange(request.microbatches, longer);
  request.effort = 0;
  Outcome outcome = run_whole(kind, request);
  if (longer == all) {
    return outcome;
  }
  request.microbatches = shorter;
  const Outcome before = run_whole(kind, request);
  const double further = static_cast<double>(all - longer) / (longer - shorter);
  const double more = further * (outcome.makespan - before.makespan);
  outcome.makespan += more;
  outcome.passes += before.passes;
  for (int rank = 0; rank < request.ranks; ++rank) {
    outcome.ends[rank] += more;
    // Only GPipe holds every microbatch.
    const double growth = outcome.peak_memory[rank] - before.peak_memory[rank];
    outcome.peak_memory[rank] += kind == schedule::Kind::gpipe ? further * growth : 0;
  }
  return outcome;
}

}  // namespace vitpar::train
