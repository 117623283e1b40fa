// Times the traffic of gradients and weights between replicas, and the update.

#include "memory.h"
#include "step_model.h"
#include "vitpar/optim/matrix_rule.h"

namespace vitpar::train {
namespace {

// Ranks that hold the same weights are `stride` apart.
StateTimes time_weights(const RankParameters& held, const RunOptions& run, std::string_view backend,
                        const Clock& clock, double forward, double backward, int stride) {
  if (held.all == 0) {
    return {};
  }
  const Layout& layout = run.layout;
  const int stage = zero_stage_of(layout);
  const Peers shards{layout.shards(), stride};
  const Peers copies{layout.replicas() / shards.size, shards.size * shards.stride};
  const double gradients = clock.wide * held.all;
  const double weights = clock.element * held.all;

  // The weights travel in pieces, of which the first of a gather and the last of a reduction have
  // no work to hide behind.
  const double piece =
      stage == 3 ? clock.wide * std::max(held.layer, held.table) : bucket_bytes(held, run, backend);
  const double pieces = piece > 0 ? std::max(gradients / piece, 1.0) : 1;
  const auto traffic = [&](Collective kind, double bytes, Peers peers, double work) {
    const double each = clock.collective(kind, bytes / pieces, peers);
    return each + clock.beside(each * (pieces - 1), work * (1 - 1 / pieces));
  };

  StateTimes times;
  if (stage > 0) {
    const double scatter = traffic(Collective::reduce_scatter, gradients, shards, backward);
    const double gather = traffic(Collective::all_gather, weights, shards, forward);
    (stage == 1 ? times.after_backward : times.backward) = scatter;
    (stage == 3 ? times.forward : times.after_update) = gather;
    times.after_backward += traffic(Collective::all_reduce, gradients / shards.size, copies, 0);
  } else {
    times.after_backward = traffic(Collective::all_reduce, gradients, copies, backward);
  }
  if (stage >= 2) {
    // Each backward clears a whole buffer, and adds its shard to the sum.
    times.backward += clock.memory(gradients * (1 + 3.0 / shards.size));
  }
  if (stage == 3) {
    // The gathers of backward share the link with its reductions. The tables need none.
    const double hidden = clock.collective(Collective::reduce_scatter, gradients, shards);
    times.backward += traffic(Collective::all_gather, weights - clock.element * held.table, shards,
                              std::max(backward - hidden, 0.0));
  }
  // The gradients are cleared, and read for the norm and for the update. The weights, their copies
  // and the state are read and written.
  const double copied = 1 + (run.optimizer.ema_decay > 0 ? 1 : 0);
  const double rounded = clock.element < clock.wide ? weights : 0;
  times.update = clock.memory(
      gradients / (stage >= 2 ? shards.size : 1) +
      (2 * (1 + copied) * gradients + 2 * clock.wide * held.state + rounded) / shards.size);
  return times;
}

}  // namespace

// The work that can hide traffic is shared out between the two kinds of weights, by their sizes.
StateTimes time_state(const RankParameters& held, const RunOptions& run, std::string_view backend,
                      const Clock& clock, double forward, double backward) {
  const dist::MeshShape& mesh = run.layout.mesh;
  if (held.experts.all == 0) {
    return time_weights(held, run, backend, clock, forward, backward, mesh.tensor);
  }
  const RunOptions expert_run = among_expert_replicas(run);
  const double travelling = expert_run.layout.replicas() > 1 ? held.experts.all : 0;
  const double share = travelling / (travelling + held.all);
  const StateTimes dense = time_weights(held, run, backend, clock, (1 - share) * forward,
                                        (1 - share) * backward, mesh.tensor);
  const StateTimes experts =
      time_weights(held.of_experts(), expert_run, backend, clock, share * forward, share * backward,
                   mesh.tensor * mesh.expert);
  return {dense.forward + experts.forward, dense.backward + experts.backward,
          dense.after_backward + experts.after_backward, dense.update + experts.update,
          dense.after_update + experts.after_update};
}

double time_matrix_update(const MatrixWork& work, const RankParameters& held,
                          const optim::UpdateRule& rule, const RunOptions& run,
                          const Clock& clock) {
  const auto* whole = dynamic_cast<const optim::MatrixRule*>(&rule);
  if (whole == nullptr) {
    return 0;
  }
  const at::ScalarType type = whole->matrix_type(run.dtype);
  const double compute = work.busiest_flops / clock.hardware.speeds.at(type).matmul.at(INFINITY);
  // A rank sends its parts of the matrices to their owners, and receives as many numbers back.
  const Layout& layout = run.layout;
  // Experts that are spread have their owners among the ranks that hold them.
  const auto element = static_cast<double>(c10::elementSize(type));
  const auto ranks = layout.replicas() * layout.mesh.tensor;
  const int expert = layout.mesh.expert;
  const double trade =
      clock.collective(Collective::all_to_all, element * held.all / layout.shards(), {ranks}) +
      clock.collective(Collective::all_to_all,
                       element * held.experts.all / layout.mesh.expert_shards(layout.shards()),
                       {ranks / expert, expert});
  return compute + clock.beside(2 * trade, compute);
}

}  // namespace vitpar::train
