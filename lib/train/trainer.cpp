// Setting a trainer up, saving it, and running microbatches through its model.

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
#include "mapped_files.h"
#include "translate.h"

namespace vitpar::train {

namespace {

// This many decode more images than a GPU can use.
constexpr int kMostDefaultWorkers = 32;
// Each worker holds a microbatch in pinned memory, which LibTorch never returns.
constexpr int64_t kMostBytesAhead = int64_t{2} << 30;

std::optional<checkpoint::Saver> claim_folder(const Start& start, const dist::World& world) {
  const auto options = saver_options(start);
  return options ? std::optional<checkpoint::Saver>(std::in_place, *options, world.all())
                 : std::nullopt;
}

Input watched_input(const Start& start, const dist::World& world) {
  const std::string before = MappedFiles::list();
  Input input = agreed_input(start, world);
  input.mapped_files = std::make_shared<MappedFiles>(before);
  return input;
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
      input_(watched_input(start_, world)),
      mesh_(world, mesh_shape(settings_, resolved_)),
      task_(make_task(input_, resolved_, mesh_)),
      optimizer_(task_->model().named_parameters(), mesh_,
                 adamw_options(settings_, resolved_, options.overlap_weight_gather)),
      plan_(mesh_, plan_options(input_.settings, resolved_, *task_)),
      workers_(choose_workers(options.ranks_per_node)),
      feed_(*task_, train_feed(resolved_.train_iters)),
      target_counts_(
          [this](int64_t index) {
            return count_readable(*task_, data::Split::train, batch_of(index), {});
          },
          resolved_.train_iters, settings_.eod_mask_loss ? std::min(workers_, 1) : 0),
      progress_(input_.info),
      wants_to_stop_(options.wants_to_stop) {
  if (start_.checkpoint) {
    take_checkpoint();
  }
  progress_.run = name_of_run(start_, saved_iteration_ >= 0);
  last_save_ = std::chrono::steady_clock::now();
}

void Trainer::take_checkpoint() {
  const checkpoint::Checkpoint& checkpoint = *start_.checkpoint;
  if (start_.resumes) {
    checkpoint.restore(optimizer_);
  } else if (input_.head_rows) {
    checkpoint.restore_for_classes(optimizer_, *input_.head_rows);
  } else {
    checkpoint.restore_weights(optimizer_);
  }
  checkpoint.close_files();
  if (saver_ && checkpoint::find_checkpoint(*settings_.save)) {
    saved_iteration_ = progress_.iteration;
  }
}

void Trainer::save(bool by_clock) {
  require(saver_.has_value(), "Trainer::save needs --save");
  if (!is_saved()) {
    progress_.by_clock = by_clock;
    saver_->save(optimizer_, progress_);
    saved_iteration_ = progress_.iteration;
    last_save_ = std::chrono::steady_clock::now();
    is_clock_due_ = false;
  }
}

Feed::Options Trainer::train_feed(int64_t iterations, const BadSamples& left_out) const {
  return {.samples =
              [this](int64_t index) {
                return microbatch_of(batch_of(index / resolved_.microbatches),
                                     index % resolved_.microbatches);
              },
          .microbatches = iterations * resolved_.microbatches,
          .workers = workers_,
          .uploads = uploads_,
          .left_out = left_out};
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

Sums Trainer::run(pipeline::Executor& executor, Feed& feed, int64_t first, double scale,
                  BadSamples& bad) {
  const auto device = mesh_.device();
  const auto samples_of = [&](const pipeline::Call& call) {
    return feed.samples(first + call.microbatch);
  };
  std::deque<Batch> batches;
  const auto batch_for = [&](const pipeline::Call& call) -> Batch& {
    while (std::ssize(batches) <= call.microbatch) {
      batches.push_back(feed.take(first + std::ssize(batches)));
      bad.merge(batches.back().bad);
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

}  // namespace vitpar::train
