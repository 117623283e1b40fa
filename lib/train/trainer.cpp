#include "vitpar/train/trainer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <chrono>

#include "machine.h"
#include "translate.h"

namespace vitpar::train {

Trainer::Trainer(const config::Settings& settings, const dist::World& world)
    : settings_(settings),
      resolved_(config::resolve(settings, world.size())),
      mesh_(world, mesh_shape(settings, resolved_)),
      task_(make_task(settings, resolved_, mesh_)),
      optimizer_(task_->model().named_parameters(), mesh_, adamw_options(settings)),
      schedule_(lr_schedule(settings, resolved_)) {}

void Trainer::for_each_microbatch(data::Split split, Span samples,
                                  c10::function_ref<void(const Sums&)> use) {
  const auto& data = mesh_.data();
  const Span own = vitpar::split(samples.size(), data.size(), data.rank()).shifted(samples.begin);
  for (int64_t first = own.begin; first < own.end; first += resolved_.micro_batch_size) {
    const Batch batch =
        task_->read(split, intersect(own, {first, first + resolved_.micro_batch_size}));
    use(task_->forward(
        {upload(batch.inputs, mesh_.device()), upload(batch.targets, mesh_.device())},
        {.layout = task_->layout(),
         .seed = static_cast<uint64_t>(settings_.seed),
         .first_sample = first,
         .deterministic = settings_.deterministic_mode,
         .documents = batch.documents,
         .isolate_documents = settings_.reset_attention_mask,
         .reset_positions = settings_.reset_position_ids}));
  }
}

StepRecord Trainer::step() {
  const auto start = std::chrono::steady_clock::now();
  const int64_t batch = resolved_.global_batch_size;
  const Span samples = Span{0, batch}.shifted(iteration_ * batch);
  const auto targets =
      static_cast<double>(std::max<int64_t>(task_->count_targets(data::Split::train, samples), 1));
  const auto numbers = at::TensorOptions(at::kDouble).device(mesh_.device());

  if (!task_->model().is_training()) {
    task_->model().train();
  }
  optimizer_.zero_grad(resolved_.microbatches);
  const auto loss = at::zeros({}, numbers);
  for_each_microbatch(data::Split::train, samples, [&](const Sums& sums) {
    (sums.loss / targets).backward();
    loss.add_(sums.loss.detach());
  });

  // This copy is queued ahead of the one that the optimizer waits for, so it needs no wait of its
  // own.
  const auto memory = at::full({}, peak_memory_bytes(mesh_.device()), numbers);
  mesh_.world().all_reduce(memory, dist::Reduce::max).wait();
  const auto host_memory = memory.to(at::kCPU, at::kDouble, /*non_blocking=*/true);

  const double lr = schedule_(samples.begin);
  optimizer_.set_lr(lr);
  const auto result = optimizer_.step(loss / targets);

  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double rate = static_cast<double>(batch) / seconds.count();
  return {.iteration = ++iteration_,
          .loss = result.loss,
          .grad_norm = result.grad_norm,
          .lr = lr,
          .consumed_samples = samples.end,
          .step_seconds = seconds.count(),
          .samples_per_second = rate,
          .tokens_per_second = rate * static_cast<double>(task_->layout().tokens()),
          .tflops_per_rank = rate * task_->flops_per_sample() / mesh_.world().size() / 1e12,
          .peak_memory_bytes = host_memory.item<int64_t>()};
}

EvalRecord Trainer::evaluate(data::Split split) {
  const int64_t batch = resolved_.global_batch_size;
  const int64_t size = task_->size(split);
  const int64_t count =
      settings_.eval_iters < 0 ? size : std::min(size, settings_.eval_iters * batch);
  require(count > 0, "there are no ", data::name_of(split), " samples to evaluate");

  const at::NoGradGuard no_grad;
  task_->model().eval();
  const auto totals = at::zeros({2}, at::TensorOptions(at::kDouble).device(mesh_.device()));
  for_each_microbatch(split, {0, count}, [&](const Sums& sums) {
    totals[0].add_(sums.loss);
    if (sums.correct.defined()) {
      totals[1].add_(sums.correct);
    }
  });
  int64_t targets = 0;
  for (int64_t first = 0; first < count; first += batch) {
    targets += task_->count_targets(split, {first, std::min(first + batch, count)});
  }
  mesh_.replicas().all_reduce(totals).wait();
  const auto means = totals.cpu() / std::max<int64_t>(targets, 1);

  EvalRecord record{.split = std::string(data::name_of(split)),
                    .iteration = iteration_,
                    .loss = means[0].item<double>()};
  if (settings_.program == config::Program::vit) {
    record.accuracy = means[1].item<double>();
  }
  return record;
}

}  // namespace vitpar::train
