#include "vitpar/train/trainer.h"

#include <ATen/ATen.h>
#include <ATen/DeviceAccelerator.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <random>

#include "agreement.h"
#include "machine.h"
#include "translate.h"

namespace vitpar::train {

namespace {

// Between two drainings of the pipeline.
constexpr int64_t kEvaluationMicrobatches = 256;
// This many decode more images than a GPU can use.
constexpr int kMostDefaultWorkers = 32;
// Each worker holds a microbatch in pinned memory, which LibTorch never returns.
constexpr int64_t kMostBytesAhead = int64_t{2} << 30;

std::optional<checkpoint::Saver> claim_folder(const Start& start, const dist::World& world) {
  const auto options = saver_options(start);
  return options ? std::optional<checkpoint::Saver>(std::in_place, *options, world.all())
                 : std::nullopt;
}

// A run that saves elsewhere or nowhere branches off, and so does a copy of its folder. Only rank
// 0's name is ever written.
std::string name_of_run(const Start& start, bool folder_has_checkpoint) {
  std::error_code ignored;
  const auto folder = std::filesystem::canonical(start.settings.save.value_or(""), ignored);
  const std::string place = fmt::format("{:08x}", hash_value(folder) & UINT32_MAX);
  return start.resumes && folder_has_checkpoint && start.progress.run.ends_with(place)
             ? start.progress.run
             : fmt::format("{:08x}{}", std::random_device()(), place);
}

}  // namespace

Trainer::Trainer(const config::Settings& settings, const dist::World& world,
                 const TrainerOptions& options)
    : start_(agreed_start(settings, world)),
      saver_(claim_folder(start_, world)),
      input_(agreed_input(start_, world)),
      mesh_(world, mesh_shape(settings_, resolved_)),
      task_(make_task(input_, resolved_, mesh_)),
      optimizer_(task_->model().named_parameters(), mesh_,
                 adamw_options(settings_, resolved_, options.overlap_weight_gather)),
      plan_(mesh_, plan_options(input_.settings, resolved_, *task_)),
      workers_(choose_workers(options.ranks_per_node)),
      feed_(*task_, {.samples =
                         [this](int64_t index) {
                           return microbatch_of(batch_of(index / resolved_.microbatches),
                                                index % resolved_.microbatches);
                         },
                     .microbatches = resolved_.train_iters * resolved_.microbatches,
                     .workers = workers_,
                     .uploads = uploads_}),
      target_counts_(
          [this](int64_t index) {
            return task_->count_targets(data::Split::train, batch_of(index));
          },
          resolved_.train_iters, settings.eod_mask_loss ? std::min(workers_, 1) : 0),
      progress_(input_.info) {
  if (start_.checkpoint) {
    take_checkpoint();
  }
  progress_.run = name_of_run(start_, saved_iteration_ >= 0);
}

void Trainer::take_checkpoint() {
  const checkpoint::Checkpoint& checkpoint = *start_.checkpoint;
  require_same_data(start_, progress_);
  if (start_.resumes) {
    checkpoint.restore(optimizer_);
  } else {
    checkpoint.restore_weights(optimizer_, needs_new_head(start_, progress_) ? "head" : "");
  }
  if (settings_.save && checkpoint::find_checkpoint(*settings_.save)) {
    saved_iteration_ = progress_.iteration;
  }
}

void Trainer::save() {
  require(saver_.has_value(), "Trainer::save needs --save");
  if (std::exchange(saved_iteration_, progress_.iteration) != progress_.iteration) {
    saver_->save(optimizer_, progress_);
  }
}

int Trainer::choose_workers(int ranks_per_node) const {
  if (settings_.num_workers || mesh_.device().is_cpu()) {
    return static_cast<int>(settings_.num_workers.value_or(2));
  }
  // Not LibTorch's thread count, which torchrun sets to 1. One core is left to launch the kernels.
  const int ranks = ranks_per_node > 0
                        ? ranks_per_node
                        : std::min<int>(mesh_.world().size(), at::accelerator::deviceCount());
  const config::Settings& s = settings();
  const int64_t pixels =
      s.img_d.value_or(1) * s.img_h.value_or(1) * s.img_w.value_or(1) * s.num_channels.value_or(1);
  const int64_t bytes = resolved_.micro_batch_size * pixels * int64_t{sizeof(float)};
  const int64_t wanted = std::min<int64_t>(share_of_cores(ranks) - 1, kMostBytesAhead / bytes);
  return static_cast<int>(std::clamp<int64_t>(wanted, 2, kMostDefaultWorkers));
}

Span Trainer::batch_of(int64_t iteration) const {
  const int64_t size = resolved_.global_batch_size;
  return Span{0, size}.shifted(start_.progress.consumed_samples +
                               (iteration - start_.progress.iteration) * size);
}

Span Trainer::microbatch_of(Span samples, int64_t index) const {
  const Span own =
      split(samples.size(), mesh_.data().size(), mesh_.data().rank()).shifted(samples.begin);
  const int64_t size = resolved_.micro_batch_size;
  return intersect(own, Span{0, size}.shifted(own.begin + index * size));
}

Sums Trainer::run(pipeline::Executor& executor, Feed& feed, int64_t first, double scale) {
  const auto device = mesh_.device();
  const auto samples_of = [&](const pipeline::Call& call) {
    return feed.samples(first + call.microbatch);
  };
  std::deque<Batch> batches;
  const auto batch_for = [&](const pipeline::Call& call) -> Batch& {
    while (std::ssize(batches) <= call.microbatch) {
      batches.push_back(feed.take(first + std::ssize(batches)));
    }
    return batches[call.microbatch];
  };
  const auto context_of = [&](const pipeline::Call& call) {
    return ops::Microbatch{.layout = task_->layout(),
                           .seed = static_cast<uint64_t>(settings_.seed),
                           .first_sample = samples_of(call).begin,
                           .deterministic = settings_.deterministic_mode,
                           .documents = batch_for(call).documents,
                           .isolate_documents = settings_.reset_attention_mask,
                           .reset_positions = settings_.reset_position_ids,
                           .deferred = call.deferred};
  };
  // Each is read once.
  const auto inputs_of = [&](const pipeline::Call& call) {
    return std::exchange(batch_for(call).inputs, {});
  };
  const auto targets_of = [&](const pipeline::Call& call) {
    return std::exchange(batch_for(call).targets, {});
  };

  const auto correct = at::zeros({}, at::TensorOptions(at::kDouble).device(device));
  Tensors guesses;
  const pipeline::Model model{
      .forward =
          [&](const Tensors& inputs, const pipeline::Call& call) {
            const auto x = inputs.empty() ? inputs_of(call) : inputs[0];
            return Tensors{task_->forward(call.stage, x, context_of(call))};
          },
      .inputs =
          [&](const pipeline::Call& call) {
            return std::vector<pipeline::TensorSpec>{
                {{samples_of(call).size(), task_->layout().residual().size(),
                  settings_.hidden_size.value_or(0)},
                 compute_type(settings_)}};
          },
      .loss =
          [&](const Tensors& outputs, const pipeline::Call& call) {
            const Sums sums = task_->judge(outputs[0], targets_of(call), context_of(call));
            if (sums.correct.defined()) {
              correct.add_(sums.correct);
              guesses.push_back(sums.guesses);
            }
            return pipeline::Loss{sums.loss};
          },
      .embed =
          [&](const pipeline::Call& call) {
            return task_->language_model()->embedding().embed(inputs_of(call), context_of(call));
          },
      .head =
          [&](const at::Tensor& hidden, const pipeline::Call& call) {
            return pipeline::Head{task_->language_model()->head().begin_loss(
                hidden, targets_of(call), context_of(call))};
          }};
  const auto loss = executor.run(model, scale).sum;
  return {loss, correct, guesses.empty() ? at::Tensor() : at::cat(guesses)};
}

StepRecord Trainer::step(bool wants_to_stop) {
  const auto start = std::chrono::steady_clock::now();
  const int64_t batch = resolved_.global_batch_size;
  require(progress_.iteration < resolved_.train_iters, "the run has only ", resolved_.train_iters,
          " iterations");
  const Span samples = batch_of(progress_.iteration);
  const auto targets =
      static_cast<double>(std::max<int64_t>(target_counts_.take(progress_.iteration), 1));

  if (!task_->model().is_training()) {
    task_->model().train();
  }
  optimizer_.zero_grad(resolved_.microbatches);
  const double loss_scale = optimizer_.loss_scale();
  const auto loss = run(plan_.executor(), feed_, progress_.iteration * resolved_.microbatches,
                        loss_scale / targets)
                        .loss;

  // The optimizer's all-reduce only adds, so each rank's peak memory has an element of its own. The
  // last element counts the ranks that want to stop.
  const int ranks = mesh_.world().size();
  const auto tallies = at::zeros({ranks + 1}, at::kDouble);
  tallies[mesh_.world().rank()] = peak_memory_bytes(mesh_.device());
  tallies[ranks] = wants_to_stop ? 1 : 0;

  const double lr = progress_.schedule(progress_.updated_samples);
  optimizer_.set_lr(lr);
  const auto result = optimizer_.step(loss / targets, {}, tallies);
  progress_.updated_samples += result.skipped ? 0 : batch;
  progress_.consumed_samples = samples.end;

  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double rate = static_cast<double>(batch) / seconds.count();
  StepRecord record{
      .iteration = ++progress_.iteration,
      .loss = result.loss,
      .grad_norm = result.grad_norm,
      .lr = lr,
      .loss_scale = loss_scale,
      .skipped = result.skipped,
      .consumed_samples = samples.end,
      .step_seconds = seconds.count(),
      .data_seconds = feed_.seconds_waited(),
      .samples_per_second = rate,
      .tokens_per_second = rate * static_cast<double>(task_->layout().tokens()),
      .tflops_per_rank = rate * task_->costs().training_flops() / mesh_.world().size() / 1e12,
      .peak_memory_bytes = result.tallies.slice(0, 0, ranks).max().item<int64_t>(),
      .stop = result.tallies[ranks].item<double>() > 0};
  record.replanned = plan_.after_step();
  if (mesh_.pipeline().size() > 1 &&
      (progress_.iteration % settings_.log_interval == 0 ||
       progress_.iteration == resolved_.train_iters || record.stop)) {
    const auto idle = plan_.idle_share();
    record.idle_share = idle.measured;
    record.simulated_idle_share = idle.simulated;
  }
  return record;
}

Sums Trainer::run_forward(data::Split split, int64_t count) {
  require(count > 0, "there are no ", data::name_of(split), " samples to evaluate");
  const at::NoGradGuard no_grad;
  task_->model().eval();
  const auto numbers = at::TensorOptions(at::kDouble).device(mesh_.device());
  // The loss and the correct guesses, then a classifier's guess for each sample.
  const auto totals = at::zeros({1 + (task_->images() != nullptr ? count : 0), 2}, numbers);
  const int64_t total = ceil_div(ceil_div(count, mesh_.data().size()), resolved_.micro_batch_size);
  Feed feed(*task_, {split, [&](int64_t index) { return microbatch_of({0, count}, index); }, total,
                     workers_, uploads_});
  std::optional<pipeline::Executor> executor;
  for (int64_t done = 0; done < total; done += kEvaluationMicrobatches) {
    const auto microbatches = static_cast<int>(std::min(total - done, kEvaluationMicrobatches));
    if (!executor || executor->schedule().microbatches != microbatches) {
      executor.emplace(mesh_,
                       with_vocabulary(schedule::forward_only(task_->stages().ranks, microbatches),
                                       resolved_.vocabulary));
    }
    const Sums sums = run(*executor, feed, done);
    totals[0].add_(at::stack({sums.loss, sums.correct}));
    if (sums.guesses.defined() && mesh_.sequence().rank() == 0) {
      const Span own =
          intersect(vitpar::split(count, mesh_.data().size(), mesh_.data().rank()),
                    Span{0, sums.guesses.size(0)}.shifted(microbatch_of({0, count}, done).begin));
      totals.slice(0, 1 + own.begin, 1 + own.end).copy_(sums.guesses.narrow(0, 0, own.size()));
    }
  }
  mesh_.replicas().all_reduce(totals).wait();
  mesh_.pipeline().all_reduce(totals).wait();
  const auto all = totals.cpu();
  return {all[0][0], all[0][1], all.slice(0, 1)};
}

at::Tensor Trainer::predict(data::Split split) {
  return run_forward(split, task_->size(split)).guesses;
}

EvalRecord Trainer::evaluate(data::Split split) {
  const int64_t batch = resolved_.global_batch_size;
  const int64_t size = task_->size(split);
  const int64_t count =
      settings_.eval_iters < 0 ? size : std::min(size, settings_.eval_iters * batch);
  const Sums sums = run_forward(split, count);
  int64_t targets = 0;
  for (int64_t first = 0; first < count; first += batch) {
    targets += task_->count_targets(split, {first, std::min(first + batch, count)});
  }
  const auto mean = [&](const at::Tensor& sum) {
    return sum.item<double>() / static_cast<double>(std::max<int64_t>(targets, 1));
  };
  return {.split = std::string(data::name_of(split)),
          .iteration = progress_.iteration,
          .loss = mean(sums.loss),
          .accuracy = task_->images() != nullptr ? std::optional(mean(sums.correct)) : std::nullopt,
          .part = std::string(
              data::name_of(task_->images() != nullptr ? task_->images()->part_of(split) : split)),
          .samples = count,
          .targets = targets};
}

}  // namespace vitpar::train
