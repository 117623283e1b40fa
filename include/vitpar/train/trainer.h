#pragma once

#include <cstdint>
#include <memory>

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
  void save();
  checkpoint::Saver* saver() { return saver_ ? &*saver_ : nullptr; }

  // Evaluates the first `--eval-iters` global batches of the split, or all of it if that is less.
  // Each sample counts once, however the ranks divide them.
  EvalRecord evaluate(data::Split split);
  // A classifier's [samples, 2] of the whole split, as in `Sums::guesses`.
  at::Tensor predict(data::Split split);

  const Start& start() const { return start_; }
  // As a checkpoint has them: with all that the defaults, the data and the start have filled in.
  const checkpoint::Info& progress() const { return progress_; }
  const config::Settings& settings() const { return input_.settings; }
  const config::Resolved& resolved() const { return resolved_; }
  const dist::Mesh& mesh() const { return mesh_; }
  Task& task() { return *task_; }
  const optim::AdamW& optimizer() const { return optimizer_; }
  const pipeline::Plan& plan() const { return plan_; }

 private:
  // Runs the executor's schedule on the feed's microbatches from `first` on.
  Sums run(pipeline::Executor& executor, Feed& feed, int64_t first, double scale = 1);
  // This rank's microbatch `index` of these global samples; empty if it has run out.
  Span microbatch_of(Span samples, int64_t index) const;
  Span batch_of(int64_t iteration) const;
  int choose_workers(int ranks_per_node) const;
  // Over the split's first `count` samples, on the host and on every rank.
  Sums run_forward(data::Split split, int64_t count);
  void take_checkpoint();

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
  data::Ahead<int64_t> target_counts_;  // by iteration
  checkpoint::Info progress_;
  int64_t saved_iteration_ = -1;
};

}  // namespace vitpar::train
