// Presents a task to the executor as a `pipeline::Model`.

#include "runner.h"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <deque>
#include <map>
#include <sstream>

#include "dist/texts.h"

namespace vitpar::train {
namespace {

using Specs = std::vector<pipeline::TensorSpec>;

// The columns of the metrics file, which a metric would overwrite.
const std::set<std::string_view> kReservedNames{"split",
                                                "iteration",
                                                "loss",
                                                "grad_norm",
                                                "lr",
                                                "loss_scale",
                                                "skipped",
                                                "consumed_samples",
                                                "global_batch_size",
                                                "step_seconds",
                                                "samples_per_second",
                                                "tokens_per_second",
                                                "tflops_per_rank",
                                                "peak_memory_bytes",
                                                "data_seconds",
                                                "idle_share",
                                                "simulated_idle_share",
                                                "part",
                                                "samples",
                                                "targets",
                                                "run"};

// Returns the types and shapes of rank `root`'s tensors, on every rank.
Specs share_specs(const Tensors& tensors, const dist::Group& ranks, int root) {
  std::string text;
  for (const at::Tensor& tensor : tensors) {
    require(tensor.defined(), "a stage of the task has returned an undefined tensor");
    text += fmt::format("{} {} {} ", static_cast<int>(tensor.scalar_type()), tensor.dim(),
                        fmt::join(tensor.sizes(), " "));
  }
  std::istringstream numbers(dist::broadcast_text(ranks, text, root));
  Specs specs;
  for (int type = 0, axes = 0; numbers >> type >> axes;) {
    specs.push_back({std::vector<int64_t>(axes), static_cast<at::ScalarType>(type)});
    for (int64_t& size : specs.back().shape) {
      numbers >> size;
    }
  }
  return specs;
}

Tensors moved(Tensors tensors, at::Device device, at::ScalarType floating_type) {
  for (at::Tensor& tensor : tensors) {
    tensor = upload(tensor, device);
    tensor = tensor.is_floating_point() ? tensor.to(floating_type) : tensor;
  }
  return tensors;
}

void require_shapes(const Tensors& outputs, const Specs& specs, int stage) {
  for (size_t i = 0; i < std::min(outputs.size(), specs.size()); ++i) {
    require(outputs[i].sizes() == specs[i].shape, "output ", i, " of the task's stage ", stage,
            " has the shape ", outputs[i].sizes(), ", where ", at::IntArrayRef(specs[i].shape),
            " follows from one sample's; its first axis must be proportional to the samples, and "
            "its other axes must never change");
  }
}

}  // namespace

Runner::Runner(Task& task, const Dataset& dataset, const Reader& reader, const nn::Stages& stages,
               const RunOptions& run)
    : task_(task), dataset_(dataset), run_(run), mesh_(task.layout().mesh()) {
  for (const std::string& name : task.options().metrics) {
    require(!name.empty() && !kReservedNames.contains(name), "a task's metric cannot be called '",
            name, "'; the logs use that name");
  }
  if (stages.count() > 1) {
    learn_shapes(reader.stand_in(), stages);
  }
}

void Runner::learn_shapes(const Batch& sample, const nn::Stages& stages) {
  const at::AutoGradMode record(run_.batches.iterations > 0);
  task_.eval();
  const auto microbatch = context_of(sample, 0);
  for (int stage = 0; stage < stages.last() + (stages.vocabulary_parallel ? 1 : 0); ++stage) {
    Tensors x;
    if (stages.is_on(stage, mesh_)) {
      x = stage == 0 ? embed(sample.inputs, microbatch) : Tensors();
      for (const auto& [shape, dtype] : stage == 0 ? Specs() : outputs_.back()) {
        const bool is_trained = is_trained_.back()[x.size()] == '1';
        x.push_back(at::zeros(shape, at::TensorOptions(dtype).device(mesh_.device()))
                        .requires_grad_(is_trained)
                        .clone());
      }
      x = task_.forward(stage, x, microbatch);
    }
    outputs_.push_back(share_specs(x, mesh_.pipeline(), stages.ranks[stage]));
    std::string marks;
    for (const at::Tensor& output : x) {
      marks += output.requires_grad() ? '1' : '0';
    }
    is_trained_.push_back(dist::broadcast_text(mesh_.pipeline(), marks, stages.ranks[stage]));
  }
  task_.train();
}

Specs Runner::specs_of(int stage, int64_t samples) const {
  Specs specs = outputs_.at(stage);
  for (auto& spec : specs) {
    if (!spec.shape.empty()) {
      spec.shape[0] *= samples;
    }
  }
  return specs;
}

int64_t Runner::message_bytes() const {
  int64_t bytes = 0;
  for (const auto& [shape, dtype] : outputs_.empty() ? Specs() : outputs_[0]) {
    bytes += c10::multiply_integers(shape) * static_cast<int64_t>(c10::elementSize(dtype));
  }
  return bytes;
}

ops::Microbatch Runner::context_of(const Batch& batch, int64_t first_sample) const {
  const int64_t sequences = task_.options().sequences;
  // Folds the axis of a sample's sequences, where a tensor has more than its usual `axes`.
  const auto folded = [](const at::Tensor& tensor, int64_t axes) {
    return tensor.defined() && tensor.dim() > axes ? tensor.flatten(0, 1) : tensor;
  };
  return {.layout = task_.layout(),
          .seed = run_.seed,
          .first_sample = first_sample * sequences,
          .deterministic = run_.deterministic,
          .lengths = folded(batch.lengths, 1),
          .documents = folded(batch.documents, 2)};
}

Tensors Runner::embed(Tensors inputs, const ops::Microbatch& microbatch) const {
  for (at::Tensor& input : inputs) {
    input = upload(input, mesh_.device());
  }
  return task_.embed(moved(dataset_.on_device(std::move(inputs)), mesh_.device(), run_.dtype),
                     microbatch);
}

Tensors Runner::targets_on_device(Tensors targets) const {
  return moved(std::move(targets), mesh_.device(), accumulation_type(run_.dtype));
}

// Each metric has three numbers: its sum, its own count, and how often it came without a count.
at::Tensor Runner::take_loss(const Loss& loss, Totals& totals) const {
  require(loss.sum.defined() && loss.sum.numel() == 1 && loss.sum.is_floating_point(),
          "Task::loss must return one floating-point number, the sum over its targets");
  const bool is_per_sample = task_.targets() == Targets::per_sample;
  const bool is_first =
      mesh_.tensor().rank() == 0 && (mesh_.sequence().rank() == 0 || !is_per_sample);
  const bool counts =
      is_first || (task_.targets() == Targets::per_token && mesh_.residual().size() > 1);
  require(loss.count.defined() == task_.options().counts_targets,
          "Task::loss must return a `count` if and only if its options have `counts_targets`");
  if (loss.count.defined() && (!is_per_sample || mesh_.sequence().rank() == 0)) {
    totals.count.add_(loss.count.detach().reshape({}));
  }
  const auto& names = task_.options().metrics;
  for (const auto& [name, metric] : loss.metrics) {
    const int64_t place = std::ranges::find(names, name) - names.begin();
    require(place < std::ssize(names), "the task reports the metric ", name,
            ", which its `TaskOptions::metrics` do not list");
    const int64_t size = metric.sum.numel();
    require(size > 0 && place + size <= std::ssize(names) &&
                (!metric.count.defined() || metric.count.numel() == size),
            "the sum and the count of the metric ", name,
            " must each be one number, or one for each of the metrics from there on");
    if (counts) {
      const auto rows = totals.metrics.view({-1, 3}).narrow(0, place, size);
      rows.select(1, 0).add_(metric.sum.detach().flatten());
      metric.count.defined() ? rows.select(1, 1).add_(metric.count.detach().flatten())
                             : rows.select(1, 2).add_(1);
    }
  }
  if (totals.predictions && loss.predictions.defined()) {
    const bool is_of_tokens = !is_per_sample && loss.predictions.dim() == 3;
    if (is_of_tokens ? counts : is_first && mesh_.sequence().rank() == 0) {
      const auto values = loss.predictions.detach();
      totals.predictions->push_back(is_of_tokens ? values : values.flatten());
    }
  }
  return is_per_sample ? task_.layout().share_of(loss.sum) : loss.sum;
}

Metrics Runner::means(const at::Tensor& sums, int64_t targets) const {
  Metrics found;
  for (const double* numbers = sums.const_data_ptr<double>();
       const std::string& name : task_.options().metrics) {
    if (const double count = numbers[2] > 0 ? static_cast<double>(targets) : numbers[1];
        count > 0) {
      found[name] = numbers[0] / count;
    }
    numbers += 3;
  }
  task_.finish_metrics(found);
  return found;
}

Totals Runner::run(pipeline::Executor& executor, Feed& feed, int64_t first, double scale,
                   bool keeps_predictions) const {
  using pipeline::Call;
  const auto wide = at::TensorOptions(at::kDouble).device(mesh_.device());
  Totals totals{.count = at::zeros({}, wide), .metrics = at::zeros({metric_count()}, wide)};
  if (keeps_predictions) {
    totals.predictions.emplace();
  }
  std::deque<Batch> batches;
  const auto batch_of = [&](const Call& call) -> Batch& {
    while (std::ssize(batches) <= call.microbatch) {
      auto [batch, bad] = feed.take(first + std::ssize(batches));
      batches.push_back(std::move(batch));
      totals.bad.merge(bad);
    }
    return batches[call.microbatch];
  };
  const auto samples_of = [&](const Call& call) { return feed.samples(first + call.microbatch); };
  const auto context = [&](const Call& call) {
    auto microbatch = context_of(batch_of(call), samples_of(call).begin);
    microbatch.deferred = call.deferred;
    return microbatch;
  };
  // A batch's tensors are each used once, and freed then.
  const auto embedded = [&](const Call& call) {
    return embed(std::exchange(batch_of(call).inputs, {}), context(call));
  };
  const auto targets_of = [&](const Call& call) {
    return targets_on_device(std::exchange(batch_of(call).targets, {}));
  };
  const auto inputs = [&](const Call& call) {
    return specs_of(call.stage - 1, std::max<int64_t>(samples_of(call).size(), 1));
  };

  // Whether backward has reached each trained input of a stage.
  const auto reached = std::make_shared<std::map<std::pair<int, size_t>, bool>>();
  const auto watch = [&](const Tensors& x, int stage) {
    for (size_t i = 0; stage > 0 && i < x.size(); ++i) {
      if (x[i].requires_grad() && is_trained_[stage - 1][i] == '1') {
        bool* const mark = &(*reached)[{stage - 1, i}];
        x[i].register_hook(
            [reached, mark](const at::Tensor& gradient) { *mark |= gradient.defined(); });
      }
    }
  };

  const pipeline::Model model{
      .forward =
          [&](const Tensors& x, const Call& call) {
            watch(x, call.stage);
            Tensors outputs = task_.forward(
                call.stage, call.stage == 0 && x.empty() ? embedded(call) : x, context(call));
            if (call.stage < std::ssize(outputs_)) {
              require_shapes(outputs, inputs({call.stage + 1, call.microbatch}), call.stage);
            }
            return outputs;
          },
      .inputs = inputs,
      .loss =
          [&](const Tensors& outputs, const Call& call) {
            const Loss loss = task_.loss(outputs, targets_of(call), context(call));
            return pipeline::Loss{samples_of(call).empty() ? at::zeros_like(loss.sum)
                                                           : take_loss(loss, totals)};
          },
      .embed = [&](const Call& call) { return embedded(call).at(0); },
      .head =
          [&](const at::Tensor& hidden, const Call& call) {
            return pipeline::Head{
                .shard = task_.begin_loss(hidden, targets_of(call), context(call)),
                .is_stand_in = samples_of(call).empty()};
          }};
  totals.loss = executor.run(model, scale).sum;
  for (const auto& [output, is_reached] : *reached) {
    require(is_reached, "no gradient has reached output ", output.second, " of the task's stage ",
            output.first,
            ", so a pipeline would decay weights that one rank leaves alone. Freeze those weights "
            "with a parameter group, or detach that output in every stage");
  }
  if (task_.targets() == Targets::per_token) {
    mesh_.residual().all_reduce(totals.loss).wait();
    if (task_.options().counts_targets) {
      mesh_.residual().all_reduce(totals.count).wait();
    }
  }
  return totals;
}

}  // namespace vitpar::train
