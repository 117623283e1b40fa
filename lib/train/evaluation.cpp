// The trainer's forward passes over a held-out split.

#include <ATen/ATen.h>

#include "evaluated_samples.h"
#include "trainer_state.h"

namespace vitpar::train {
namespace {

// An evaluation runs in rounds. After each the pipeline drains, and the ranks agree on whether to
// stop. A round is as long as a step, but long enough to keep the pipeline busy.
constexpr int64_t kLongestRound = 256;
constexpr int64_t kRoundPerPipelineRank = 8;

struct RoundTally {
  bool stops = false;
  bool has_bad_data = false;
  int64_t targets = 0;
};

RoundTally sum_tallies(const dist::Group& ranks, const RoundTally& own) {
  const auto sums = at::tensor({int64_t{own.stops}, int64_t{own.has_bad_data}, own.targets});
  ranks.all_reduce(sums).wait();
  const auto* values = sums.const_data_ptr<int64_t>();
  return {values[0] > 0, values[1] > 0, values[2]};
}

// Returns [count, tokens, width]. `rows` are those of the samples `share` and of this rank's last
// tokens, or undefined. The result has only the tokens for which some rank has a row.
at::Tensor place_tokens(const at::Tensor& rows, Span share, int64_t count, int64_t width,
                        const Task& task, at::ScalarType type) {
  const dist::SequenceLayout& layout = task.layout();
  const auto has_row = at::zeros({layout.tokens()}, at::kLong);
  at::Tensor positions;
  if (rows.defined()) {
    const auto& own = task.targets() == Targets::per_token ? layout.residual() : layout.local();
    require(rows.size(1) <= own.size(), "the task predicts ", rows.size(1),
            " tokens on a rank that holds ", own.size());
    positions = own.positions.cpu().slice(0, own.size() - rows.size(1));
    has_row.index_fill_(0, positions, 1);
  }
  layout.mesh().world().all_reduce(has_row, dist::Reduce::max).wait();
  if (layout.mesh().world().size() == 1) {
    return rows.to(type);
  }
  auto all = at::zeros({count, has_row.sum().item<int64_t>(), width}, type);
  if (rows.defined()) {
    narrow(all, 0, share)
        .index_copy_(1, has_row.cumsum(0).index_select(0, positions) - 1, rows.to(type));
  }
  return all;
}

// Returns what `Trainer::predict` does. Some ranks each have a part of it, as in `Totals`.
at::Tensor gather_predictions(const Tensors& own, int64_t count, const Task& task,
                              at::ScalarType type) {
  const dist::Mesh& mesh = task.layout().mesh();
  const Span share = split(count, mesh.data().size(), mesh.data().rank());
  auto rows = own.empty() ? at::Tensor() : at::cat(own);
  const auto shape = at::zeros({2}, at::kLong);  // the axes and the width
  if (rows.defined()) {
    rows = rows.dim() == 3 ? rows : rows.view({share.size(), -1});
    shape.copy_(at::tensor({rows.dim(), rows.size(-1)}));
  }
  mesh.world().all_reduce(shape, dist::Reduce::max).wait();
  const auto width = shape[1].item<int64_t>();
  require(width > 0, "the task's loss gives no predictions");
  const bool is_of_tokens = shape[0].item<int64_t>() == 3;
  auto all = is_of_tokens ? place_tokens(rows, share, count, width, task, type)
                          : at::zeros({count, width}, at::kDouble);
  if (!is_of_tokens && rows.defined()) {
    narrow(all, 0, share).copy_(rows);
  }
  mesh.world().all_reduce(all).wait();
  return all;
}

}  // namespace

EvalRecord Trainer::State::run_forward(Split split, Span chosen, at::Tensor* predictions) {
  const int64_t count = chosen.size();
  require(count > 0, "there are no ", data::name_of(split), " samples to evaluate");
  const at::NoGradGuard no_grad;
  const optim::AveragedWeights average(optimizer);
  task->eval();
  const int64_t total = ceil_div(ceil_div(count, mesh.data().size()), run.layout.micro_batch_size);
  const auto samples_of = [&](int64_t index) { return microbatch_of(chosen, index); };
  const int64_t round = std::min(
      std::max<int64_t>(run.layout.microbatches, kRoundPerPipelineRank * mesh.pipeline().size()),
      kLongestRound);
  // One of the ranks that share a sample counts its targets.
  const bool counts = mesh.pipeline().rank() + mesh.sequence().rank() + mesh.tensor().rank() == 0;

  // The loss, its own count, and then the metrics.
  const auto sums =
      at::zeros({2 + runner.metric_count()}, at::TensorOptions(at::kDouble).device(mesh.device()));
  Tensors own_predictions;
  BadSamples left_out;
  int64_t targets = 0;
  std::optional<Feed> held_out;
  std::optional<pipeline::Executor> executor;
  bool stops = sum_tallies(mesh.world(), {.stops = is_asked_to_stop()}).stops;
  for (int64_t done = 0; done < total;) {
    if (stops) {
      throw Stopped("the evaluation was stopped");
    }
    if (!held_out) {
      held_out.emplace(reader, mesh.device(),
                       Feed::Options{split, samples_of, total, workers, uploads, left_out});
    }
    const auto microbatches = static_cast<int>(std::min(total - done, round));
    if (!executor || executor->schedule().microbatches != microbatches) {
      executor.emplace(mesh, with_vocabulary(schedule::forward_only(stages.ranks, microbatches),
                                             run.layout.vocabulary));
    }
    Totals totals = runner.run(*executor, *held_out, done, 1, predictions != nullptr);
    int64_t own_targets = 0;
    for (int64_t index = done; counts && index < done + microbatches; ++index) {
      if (const Span samples = samples_of(index); !samples.empty()) {
        auto counted = reader.count_targets(split, samples, left_out);
        own_targets += counted.value;
        totals.bad.merge(counted.bad);
      }
    }
    const auto tally = sum_tallies(
        mesh.world(), {is_asked_to_stop(), reader.has_bad_data(totals.bad), own_targets});
    stops = tally.stops;
    if (tally.has_bad_data) {
      held_out.reset();
      reader.agree_on_bad_data(mesh.world(), split, progress, totals.bad, left_out);
      continue;
    }
    targets += tally.targets;
    sums.add_(at::cat({mesh.tensor().rank() == 0
                           ? at::stack({totals.loss.reshape({}).to(at::kDouble), totals.count})
                           : at::zeros({2}, sums.options()),
                       totals.metrics}));
    for (const at::Tensor& part : totals.predictions.value_or(Tensors())) {
      own_predictions.push_back(part.cpu());
    }
    done += microbatches;
  }
  mesh.world().all_reduce(sums).wait();
  note_left_out(split, left_out);
  if (predictions != nullptr) {
    *predictions = gather_predictions(own_predictions, count, *task, accumulation_type(run.dtype));
    for (const auto& [sample, cause] : left_out) {
      (*predictions)[sample - chosen.begin].fill_(NAN);
    }
  }
  const auto all = sums.cpu();
  const double divisor =
      task->options().counts_targets ? all[1].item<double>() : static_cast<double>(targets);
  return {.split = std::string(data::name_of(split)),
          .iteration = progress.iteration,
          .loss = divisor > 0 ? all[0].item<double>() / divisor : NAN,
          .metrics = runner.means(all.slice(0, 2), targets),
          .part = std::string(data::name_of(setup.dataset->part_of(split))),
          .samples = count - std::ssize(left_out),
          .targets = divisor > 0 ? targets : 0};
}

at::Tensor Trainer::predict(Split split) { return predict(split, {0, dataset().size(split)}); }

at::Tensor Trainer::predict(Split split, Span samples) {
  require(samples.begin >= 0 && samples.end <= dataset().size(split), "Trainer::predict: samples ",
          samples.begin, " to ", samples.end, " are not among the ", dataset().size(split), " ",
          data::name_of(split), " samples");
  at::Tensor predictions;
  state_->run_forward(split, samples, &predictions);
  return predictions;
}

EvalRecord Trainer::evaluate(Split split) {
  return state_->run_forward(split, {0, evaluated_samples(run().batches, dataset().size(split))});
}

}  // namespace vitpar::train
