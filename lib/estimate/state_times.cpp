// Times the traffic of gradients and weights between replicas, and the update.

#include "memory.h"
#include "step_model.h"
#include "vitpar/optim/matrix_rule.h"

namespace vitpar::train {

StateTimes time_state(const RankParameters& held, const RunOptions& run, std::string_view backend,
                      const Clock& clock, double forward, double backward) {
  if (held.all == 0) {
    return {};
  }
  const Layout& layout = run.layout;
  const int stage = zero_stage_of(layout);
  const Peers shards{layout.shards(), layout.mesh.tensor};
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

double time_matrix_update(const MatrixWork& work, double held_elements,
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
  const double bytes =
      static_cast<double>(c10::elementSize(type)) * held_elements / layout.shards();
  const double trade =
      clock.collective(Collective::all_to_all, bytes, {layout.replicas() * layout.mesh.tensor});
  return compute + clock.beside(2 * trade, compute);
}

}  // namespace vitpar::train
