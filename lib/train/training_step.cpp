// The trainer's step. One all-reduce, the optimizer's, tells every rank how the step ends.

#include <ATen/ATen.h>

#include <chrono>

#include "process/machine.h"
#include "router_metrics.h"
#include "trainer_state.h"

namespace vitpar::train {

// That all-reduce only adds, so each rank's peak memory has an element of its own. The last two
// elements count the ranks that want to stop, and those that want to save.
at::Tensor Trainer::State::own_tallies(bool wants_to_stop) const {
  const int ranks = mesh.world().size();
  auto tallies = at::zeros({ranks + 2}, at::kDouble);
  auto* values = tallies.data_ptr<double>();
  values[mesh.world().rank()] = static_cast<double>(peak_memory_bytes(mesh.device()));
  values[ranks] = wants_to_stop || is_asked_to_stop() ? 1 : 0;
  values[ranks + 1] = options.wants_to_save && options.wants_to_save() ? 1 : 0;
  return tallies;
}

// A rank that meets a bad sample may be the only one, and the count of targets is in its gradients
// by then. So it runs on with a stand-in and vetoes the update, and all ranks run the step again.
std::pair<optim::StepResult, Metrics> Trainer::State::update(bool wants_to_stop) {
  const int64_t iteration = progress.iteration;
  if (!task->is_training()) {
    task->train();
  }
  const int64_t first = microbatches_before(iteration);
  const int64_t microbatches = microbatches_before(iteration + 1) - first;
  plan.set_microbatches(static_cast<int>(microbatches));
  BadSamples left_out;
  std::optional<Feed> again;
  for (auto count = target_counts.take(iteration);;) {
    const auto targets = static_cast<double>(std::max<int64_t>(count.value, 1));
    optimizer.zero_grad(microbatches);
    routers.begin_step(batch_of(iteration).size() * task->options().sequences,
                       optimizer.loss_scale());
    Totals totals =
        runner.run(plan.executor(), again ? *again : feed, first, optimizer.loss_scale() / targets);
    check_generator();
    totals.bad.merge(count.bad);
    const auto own = own_tallies(wants_to_stop);
    const auto tallies = at::cat({upload(own, mesh.device()), totals.metrics, routers.tallies()});
    optim::StepResult result;
    try {
      is_updating = true;
      result = optimizer.step(totals.loss / targets, totals.count / targets, tallies,
                              reader.has_bad_data(totals.bad));
      is_updating = false;
    } catch (const optim::NotFinite&) {
      is_updating = false;
      throw;
    }
    const auto routed =
        routers.end_step(result.tallies.slice(0, own.numel() + runner.metric_count()),
                         /*updates=*/!result.skipped);
    if (!result.vetoed) {
      note_left_out(Split::train, left_out);
      const bool has_targets = task->options().counts_targets ? result.count > 0 : count.value > 0;
      result.loss = has_targets ? result.loss : NAN;  // 0 would pass for a perfect score
      Metrics metrics = runner.means(result.tallies.slice(0, own.numel()), count.value);
      for (const auto& [name, value] : router_metrics(routed, run.logs_each_expert)) {
        require(metrics.emplace(name, value).second, "a task's metric cannot be called '", name,
                "' in a model with experts; the routers log under that name");
      }
      return {result, metrics};
    }
    reader.agree_on_bad_data(mesh.world(), Split::train, progress, totals.bad, left_out);
    again.emplace(reader, mesh.device(), train_feed(iteration + 1, left_out));
    count = reader.count_targets(Split::train, batch_of(iteration), left_out);
  }
}

optim::StepResult Trainer::State::pass_over(bool wants_to_stop) const {
  const auto tallies = own_tallies(wants_to_stop);
  mesh.world().all_reduce(tallies).wait();
  return {.loss = NAN, .grad_norm = NAN, .skipped = true, .tallies = tallies};
}

StepRecord Trainer::step(bool wants_to_stop) {
  const auto start = std::chrono::steady_clock::now();
  State& state = *state_;
  checkpoint::Info& progress = state.progress;
  const Batches& batches = run().batches;
  require(progress.iteration < batches.iterations, "the run has only ", batches.iterations,
          " iterations");
  const double loss_scale = state.optimizer.loss_scale();
  const double lr = progress.schedule(progress.updated_samples);
  state.optimizer.set_lr(lr);
  // As in Megatron-LM, a skipped iteration counts and uses its samples up, and the schedule waits.
  const bool computes = std::ranges::count(batches.skipped, progress.iteration + 1) == 0;
  const auto [result, metrics] =
      computes ? state.update(wants_to_stop) : std::pair(state.pass_over(wants_to_stop), Metrics());
  const Span batch = batch_of(progress.iteration++);
  progress.updated_samples += result.skipped ? 0 : batch.size();
  progress.consumed_samples = batch.end;
  if (batch_of(progress.iteration).size() != batch.size()) {
    progress.earlier_batches.emplace_back(progress.iteration, batch.size());
  }

  const int ranks = mesh().world().size();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double rate = computes ? static_cast<double>(batch.size()) / seconds.count() : 0;
  StepRecord record{.iteration = progress.iteration,
                    .loss = result.loss,
                    .grad_norm = result.grad_norm,
                    .lr = lr,
                    .loss_scale = loss_scale,
                    .skipped = result.skipped,
                    .consumed_samples = progress.consumed_samples,
                    .step_seconds = seconds.count(),
                    .data_seconds = state.feed.seconds_waited(),
                    .samples_per_second = rate,
                    .tokens_per_second = rate * static_cast<double>(state.inventory.tokens),
                    .tflops_per_rank = rate * state.flops_per_sample / ranks / 1e12,
                    .peak_memory_bytes = result.tallies.slice(0, 0, ranks).max().item<int64_t>(),
                    .stop = result.tallies[ranks].item<double>() > 0,
                    .save = result.tallies[ranks + 1].item<double>() > 0,
                    .metrics = metrics,
                    .global_batch_size = batch.size()};
  record.replanned = computes && state.plan.after_step();
  if (mesh().pipeline().size() > 1 && (progress.iteration % run().log_interval == 0 ||
                                       progress.iteration == batches.iterations || record.stop)) {
    const auto idle = state.plan.idle_share();
    record.idle_share = idle.measured;
    record.simulated_idle_share = idle.simulated;
  }
  return record;
}

}  // namespace vitpar::train
