// The trainer's forward passes over a held-out split.

#include <ATen/ATen.h>

#include <algorithm>

#include "translate.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {
namespace {

// An evaluation runs in stretches. After each the pipeline drains, and the ranks agree on whether
// to stop. A stretch is as long as a step, but long enough to keep the pipeline busy.
constexpr int64_t kLongestStretch = 256;
constexpr int64_t kStretchPerPipelineRank = 8;

struct StretchTally {
  bool stops = false;
  bool has_bad_data = false;
  int64_t targets = 0;
};

StretchTally sum_tallies(const dist::Group& ranks, const StretchTally& own) {
  const auto sums = at::tensor({int64_t{own.stops}, int64_t{own.has_bad_data}, own.targets});
  ranks.all_reduce(sums).wait();
  const auto* values = sums.const_data_ptr<int64_t>();
  return {values[0] > 0, values[1] > 0, values[2]};
}

}  // namespace

Trainer::Scores Trainer::run_forward(data::Split split, int64_t count) {
  require(count > 0, "there are no ", data::name_of(split), " samples to evaluate");
  const at::NoGradGuard no_grad;
  task_->model().eval();
  const auto numbers = at::TensorOptions(at::kDouble).device(mesh_.device());
  // The loss and the correct guesses, then a classifier's guess for each sample.
  const auto totals = at::zeros({1 + (task_->images() != nullptr ? count : 0), 2}, numbers);
  const int64_t total = ceil_div(ceil_div(count, mesh_.data().size()), resolved_.micro_batch_size);
  const auto samples_of = [&](int64_t index) { return microbatch_of({0, count}, index); };
  const int64_t stretch = std::min(
      std::max<int64_t>(resolved_.microbatches, kStretchPerPipelineRank * mesh_.pipeline().size()),
      kLongestStretch);
  // One of the ranks that share a sample counts its targets.
  const bool counts =
      mesh_.pipeline().rank() + mesh_.sequence().rank() + mesh_.tensor().rank() == 0;

  BadSamples left_out;
  int64_t targets = 0;
  std::optional<Feed> feed;
  std::optional<pipeline::Executor> executor;
  bool stops = sum_tallies(mesh_.world(), {.stops = is_asked_to_stop()}).stops;
  for (int64_t done = 0; done < total;) {
    if (stops) {
      throw Stopped("the evaluation was stopped");
    }
    if (!feed) {
      feed.emplace(*task_, Feed::Options{split, samples_of, total, workers_, uploads_, left_out});
    }
    const auto microbatches = static_cast<int>(std::min(total - done, stretch));
    if (!executor || executor->schedule().microbatches != microbatches) {
      executor.emplace(mesh_,
                       with_vocabulary(schedule::forward_only(task_->stages().ranks, microbatches),
                                       resolved_.vocabulary));
    }
    BadSamples bad;
    const Sums sums = run(*executor, *feed, done, 1, bad);
    int64_t own_targets = 0;
    for (int64_t index = done; counts && index < done + microbatches; ++index) {
      if (const Span samples = samples_of(index); !samples.empty()) {
        TargetCount counted = count_readable(*task_, split, samples, left_out);
        own_targets += counted.targets;
        bad.merge(counted.bad);
      }
    }
    const auto tally =
        sum_tallies(mesh_.world(), {is_asked_to_stop(), has_bad_data(bad), own_targets});
    stops = tally.stops;
    if (tally.has_bad_data) {
      feed.reset();
      agree_on_bad_data(split, bad, left_out);
      continue;
    }
    targets += tally.targets;
    totals[0].add_(at::stack({sums.loss, sums.correct}));
    if (sums.guesses.defined() && mesh_.sequence().rank() == 0) {
      const Span own = intersect(vitpar::split(count, mesh_.data().size(), mesh_.data().rank()),
                                 Span{0, sums.guesses.size(0)}.shifted(samples_of(done).begin));
      totals.slice(0, 1 + own.begin, 1 + own.end).copy_(sums.guesses.narrow(0, 0, own.size()));
    }
    done += microbatches;
  }
  mesh_.replicas().all_reduce(totals).wait();
  mesh_.pipeline().all_reduce(totals).wait();
  const auto all = totals.cpu();
  for (auto bad = left_out.begin(); task_->images() != nullptr && bad != left_out.end(); ++bad) {
    all[1 + bad->first].fill_(-1);
  }
  note_left_out(split, left_out);
  return {{all[0][0], all[0][1], all.slice(0, 1)}, count - std::ssize(left_out), targets};
}

at::Tensor Trainer::predict(data::Split split) {
  return run_forward(split, task_->size(split)).sums.guesses;
}

EvalRecord Trainer::evaluate(data::Split split) {
  const int64_t batch = resolved_.global_batch_size;
  const int64_t size = task_->size(split);
  const bool is_whole_split = settings_.eval_iters < 0 || settings_.eval_iters > size / batch;
  const Scores scores = run_forward(split, is_whole_split ? size : settings_.eval_iters * batch);
  const auto mean = [&](const at::Tensor& sum) {
    return scores.targets > 0 ? sum.item<double>() / static_cast<double>(scores.targets) : NAN;
  };
  const data::ImageData* images = task_->images();
  return {.split = std::string(data::name_of(split)),
          .iteration = progress_.iteration,
          .loss = mean(scores.sums.loss),
          .accuracy = images != nullptr ? std::optional(mean(scores.sums.correct)) : std::nullopt,
          .part = std::string(data::name_of(images != nullptr ? images->part_of(split) : split)),
          .samples = scores.samples,
          .targets = scores.targets};
}

}  // namespace vitpar::train
