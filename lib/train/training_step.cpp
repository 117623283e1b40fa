// The trainer's step. One all-reduce, the optimizer's, tells every rank how the step ends.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "machine.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {

// That all-reduce only adds, so each rank's peak memory has an element of its own. The last two
// count the ranks that want to stop, and those whose clock asks for a save.
at::Tensor Trainer::own_tallies(bool wants_to_stop) const {
  const std::chrono::duration<double, std::ratio<60>> unsaved =
      std::chrono::steady_clock::now() - last_save_;
  const double interval = settings_.save_interval_mins;
  const int ranks = mesh_.world().size();
  auto tallies = at::zeros({ranks + 2}, at::kDouble);
  auto* values = tallies.data_ptr<double>();
  values[mesh_.world().rank()] = static_cast<double>(peak_memory_bytes(mesh_.device()));
  values[ranks] = wants_to_stop || is_asked_to_stop() ? 1 : 0;
  values[ranks + 1] = saver_ && interval > 0 && unsaved.count() >= interval ? 1 : 0;
  return tallies;
}

std::string Trainer::how_to_skip() const {
  const int64_t iteration = progress_.iteration + 1;
  const Span samples = batch_of(progress_.iteration);
  auto skipped = settings_.iterations_to_skip;
  skipped.push_back(iteration);
  // Before the first update there is no checkpoint to take the flags from.
  const bool has_folder = saver_ && (is_saved() || iteration > start_.progress.iteration + 1);
  return fmt::format(
      "It has the samples {} to {}, which `vitpar inspect {} --iteration {}` lists. To pass over "
      "them, add --iterations-to-skip {}",
      samples.begin, samples.end - 1, has_folder ? *settings_.save : "FLAG...", iteration,
      fmt::join(skipped, " "));
}

// A rank that meets a bad sample may be the only one, and the count of targets is in its gradients
// by then. So it runs on with a blank and vetoes the update, and all run the step again without.
optim::StepResult Trainer::update(bool wants_to_stop) {
  const int64_t iteration = progress_.iteration;
  if (!task_->model().is_training()) {
    task_->model().train();
  }
  BadSamples left_out;
  std::optional<Feed> again;
  for (TargetCount count = target_counts_.take(iteration);;) {
    const auto targets = static_cast<double>(std::max<int64_t>(count.targets, 1));
    optimizer_.zero_grad(resolved_.microbatches);
    const auto loss =
        run(plan_.executor(), again ? *again : feed_, iteration * resolved_.microbatches,
            optimizer_.loss_scale() / targets, count.bad)
            .loss;
    const auto tallies = own_tallies(wants_to_stop);
    optim::StepResult result;
    try {
      is_updating_ = true;
      result = optimizer_.step(loss / targets, {}, tallies, has_bad_data(count.bad));
      is_updating_ = false;
    } catch (const optim::NotFinite& cause) {
      is_updating_ = false;
      throw optim::NotFinite(concat("iteration ", iteration + 1, " is not finite: ", cause.what(),
                                    ". ", how_to_skip()));
    }
    if (!result.vetoed) {
      note_left_out(data::Split::train, left_out);
      result.loss = count.targets > 0 ? result.loss : NAN;  // 0 would pass for a perfect score
      return result;
    }
    agree_on_bad_data(data::Split::train, count.bad, left_out);
    again.emplace(*task_, train_feed(iteration + 1, left_out));
    count = count_readable(*task_, data::Split::train, batch_of(iteration), left_out);
  }
}

optim::StepResult Trainer::pass_over(bool wants_to_stop) {
  const auto tallies = own_tallies(wants_to_stop);
  mesh_.world().all_reduce(tallies).wait();
  return {.loss = NAN, .grad_norm = NAN, .skipped = true, .tallies = tallies};
}

StepRecord Trainer::step(bool wants_to_stop) {
  const auto start = std::chrono::steady_clock::now();
  const int64_t batch = resolved_.global_batch_size;
  require(progress_.iteration < resolved_.train_iters, "the run has only ", resolved_.train_iters,
          " iterations");
  const double loss_scale = optimizer_.loss_scale();
  const double lr = progress_.schedule(progress_.updated_samples);
  optimizer_.set_lr(lr);
  // As in Megatron-LM, such an iteration counts and uses its samples up, and the schedule waits.
  const bool computes =
      std::ranges::count(settings_.iterations_to_skip, progress_.iteration + 1) == 0;
  const auto result = computes ? update(wants_to_stop) : pass_over(wants_to_stop);
  progress_.updated_samples += result.skipped ? 0 : batch;
  progress_.consumed_samples = batch_of(progress_.iteration).end;
  ++progress_.iteration;

  const int ranks = mesh_.world().size();
  is_clock_due_ = result.tallies[ranks + 1].item<double>() > 0;
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double rate = computes ? static_cast<double>(batch) / seconds.count() : 0;
  StepRecord record{.iteration = progress_.iteration,
                    .loss = result.loss,
                    .grad_norm = result.grad_norm,
                    .lr = lr,
                    .loss_scale = loss_scale,
                    .skipped = result.skipped,
                    .consumed_samples = progress_.consumed_samples,
                    .step_seconds = seconds.count(),
                    .data_seconds = feed_.seconds_waited(),
                    .samples_per_second = rate,
                    .tokens_per_second = rate * static_cast<double>(task_->layout().tokens()),
                    .tflops_per_rank = rate * task_->costs().training_flops() / ranks / 1e12,
                    .peak_memory_bytes = result.tallies.slice(0, 0, ranks).max().item<int64_t>(),
                    .stop = result.tallies[ranks].item<double>() > 0};
  record.replanned = computes && plan_.after_step();
  if (mesh_.pipeline().size() > 1 &&
      (progress_.iteration % settings_.log_interval == 0 ||
       progress_.iteration == resolved_.train_iters || record.stop)) {
    const auto idle = plan_.idle_share();
    record.idle_share = idle.measured;
    record.simulated_idle_share = idle.simulated;
  }
  return record;
}

}  // namespace vitpar::train
