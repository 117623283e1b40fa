#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>

#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/resolve.h"
#include "vitpar/dist/mesh.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"
#include "vitpar/pipeline/plan.h"
#include "vitpar/train/feed.h"
#include "vitpar/train/report.h"
#include "vitpar/train/task.h"

namespace vitpar::train {

struct TrainerOptions {
  // As in `optim::AdamWOptions`. Steps, evaluation, saving and the model's forward stay right. To
  // read the model's parameters directly, keep a `dist::WholeWeights` meanwhile.
  bool overlap_weight_gather = false;
  // The ranks that share this machine's cores. 0 stands for one for each visible GPU.
  int ranks_per_node = 0;
  // Asked late in each step, for `StepRecord::stop`, and now and then in an evaluation.
  std::function<bool()> wants_to_stop;
};

// Every rank throws these two at once, as it does `optim::NotFinite`. The run can still be saved.

// More samples cannot be read than --max-bad-samples allows, or a data file has changed.
class BadData : public InputError {
 public:
  using InputError::InputError;
};

// An evaluation was dropped, because `TrainerOptions::wants_to_stop` held on some rank.
class Stopped : public Error {
 public:
  using Error::Error;
};

// One rank's part of the run that the settings describe. Every rank makes the same calls and gets
// the same records, but for their times.
class Trainer {
 public:
  // Loads what the settings name, and claims their --save. Throws if the ranks differ in their
  // settings, build or data.
  Trainer(const config::Settings& settings, const dist::World& world,
          const TrainerOptions& options = {});

  // The next update. If any rank wants to stop after it, every rank's record says so.
  StepRecord step(bool wants_to_stop = false);

  // Starts to save the run as it stands, unless that has been saved. Needs --save.
  void save(bool by_clock = false);
  bool is_saved() const { return saved_iteration_ == progress_.iteration; }
  // Whether the ranks found, in the last step, that --save-interval-mins have passed since a save.
  bool is_clock_due() const { return is_clock_due_; }
  // False only after an exception in the middle of an update.
  bool is_whole() const { return !is_updating_; }
  checkpoint::Saver* saver() { return saver_ ? &*saver_ : nullptr; }

  // Evaluates the first `--eval-iters` global batches of the split, or all of it if that is less.
  // Each sample counts once, however the ranks divide them. With no target, the loss is NaN.
  EvalRecord evaluate(data::Split split);
  // A classifier's [samples, 2] of the whole split, as in `Sums::guesses`, with -1 for a sample
  // that was left out.
  at::Tensor predict(data::Split split);

  // A line for each sample that has been left out since the last call.
  std::vector<std::string> take_notes() { return std::exchange(notes_, {}); }

  const Start& start() const { return start_; }
  const Input& input() const { return input_; }
  // As a checkpoint has them: with all that the defaults, the data and the start have filled in.
  const checkpoint::Info& progress() const { return progress_; }
  const config::Settings& settings() const { return input_.settings; }
  const config::Resolved& resolved() const { return resolved_; }
  const dist::Mesh& mesh() const { return mesh_; }
  Task& task() { return *task_; }
  const optim::AdamW& optimizer() const { return optimizer_; }
  const pipeline::Plan& plan() const { return plan_; }

 private:
  struct Scores {
    Sums sums;
    int64_t samples = 0;
    int64_t targets = 0;
  };

  // Runs the executor's schedule on the feed's microbatches from `first` on, and adds to `bad`.
  Sums run(pipeline::Executor& executor, Feed& feed, int64_t first, double scale, BadSamples& bad);
  // The next iteration with and without an update.
  optim::StepResult update(bool wants_to_stop);
  optim::StepResult pass_over(bool wants_to_stop);
  at::Tensor own_tallies(bool wants_to_stop) const;
  bool is_asked_to_stop() const { return wants_to_stop_ && wants_to_stop_(); }
  std::string how_to_skip() const;
  Feed::Options train_feed(int64_t iterations, const BadSamples& left_out = {}) const;
  // This rank's microbatch `index` of these global samples; empty if it has run out.
  Span microbatch_of(Span samples, int64_t index) const;
  Span batch_of(int64_t iteration) const;
  int choose_workers(int ranks_per_node) const;
  // Over the split's first `count` samples, on the host and on every rank.
  Scores run_forward(data::Split split, int64_t count);
  void take_checkpoint();

  // On this rank, which has found `own`.
  bool has_bad_data(const BadSamples& own) const;
  // Adds what all the ranks have found to `left_out`, or throws `BadData`.
  void agree_on_bad_data(data::Split split, BadSamples own, BadSamples& left_out) const;
  void note_left_out(data::Split split, const BadSamples& samples);

  Start start_;
  const config::Settings& settings_ = start_.settings;
  const config::Resolved& resolved_ = start_.resolved;
  std::optional<checkpoint::Saver> saver_;
  Input input_;
  dist::Mesh mesh_;
  std::unique_ptr<Task> task_;
  optim::AdamW optimizer_;

  pipeline::Plan plan_;
  std::optional<c10::Stream> uploads_ = upload_stream(mesh_.device());
  int workers_;
  Feed feed_;
  data::Ahead<TargetCount> target_counts_;  // by iteration
  checkpoint::Info progress_;
  std::function<bool()> wants_to_stop_;
  int64_t saved_iteration_ = -1;
  std::chrono::steady_clock::time_point last_save_;  // or the start
  bool is_clock_due_ = false;
  bool is_updating_ = false;
  std::vector<std::string> notes_;
  std::set<std::pair<data::Split, int64_t>> named_samples_;  // of the held-out splits
};

}  // namespace vitpar::train
