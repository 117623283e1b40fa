// Bounds a layout's time by its ranks' mean work, and its activations by its schedule's warm-up.

#include "bounds.h"

#include "memory.h"

namespace vitpar::train {

Bounds::Work Bounds::work_of(const ModelParts& parts, const Cut& whole) const {
  const int ranks = run.layout.mesh.pipeline;
  Work work;
  double blocks = 0;
  double lightest = INFINITY;
  double quickest = INFINITY;
  for (size_t kind = 0; const PassTimes& own : time_passes(parts, run.layout, clock)) {
    const double count = whole.counts[0][kind];
    const double forward = own.forward.total();
    const double backward = own.backward.total() + own.weight.total() - own.hidden;
    work.forward += count * forward / ranks;
    work.backward += count * backward / ranks;
    if (parts.parts()[parts.kinds()[kind++]].is_block) {
      blocks += count;
      lightest = std::min(lightest, forward + backward);
      quickest = std::min(quickest, forward);
    }
  }
  if (blocks > 0 && clock.hardware.threads_per_core() == 1) {
    work.busiest = std::ceil(blocks / ranks) * lightest;
    work.lead = std::max(ranks - 2, 0) * quickest;
  }
  return work;
}

double Bounds::least_seconds(const Work& work, const RankParameters& held) const {
  const StateTimes state =
      time_state(held, run, subject.options.backend, clock, work.forward, work.backward);
  const auto microbatches = static_cast<double>(run.layout.microbatches);
  const double mean = work.forward + work.backward + state.forward + state.backward;
  return std::max(microbatches * mean + work.lead / 2 + state.after_backward,
                  microbatches * work.busiest) +
         state.update + state.after_update + least_matrix_seconds();
}

double Bounds::least_matrix_seconds() const {
  if (subject.matrices.matrices == 0) {
    return 0;
  }
  MatrixWork least = subject.matrices;
  least.busiest_flops = std::max(least.busiest_flops, least.flops / run.layout.ranks);
  return time_matrix_update(least, {}, rule_of(subject.options), run, clock);
}

std::vector<double> Bounds::least_activations(const schedule::Request& request,
                                              const Cut& cut) const {
  const schedule::Kind kind = run.layout.schedule;
  const auto* warm_up = is_planned(kind) ? nullptr : &subject.simulator.warm_up(kind, request);
  std::vector<double> bytes(request.ranks);
  for (size_t stage = 0; const schedule::StageCosts& own : request.costs.stages) {
    bytes[cut.stages.ranks[stage]] +=
        warm_up == nullptr
            ? request.microbatches * std::max(own.held_for_backward, own.held_for_weight)
            : (*warm_up)[stage] * own.held_for_backward;
    ++stage;
  }
  for (double& own : bytes) {
    own = std::min(own, request.memory_limit.value_or(INFINITY));
  }
  return bytes;
}

}  // namespace vitpar::train
