#pragma once

#include <cstdint>
#include <memory>

#include "vitpar/config/resolve.h"
#include "vitpar/dist/mesh.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"
#include "vitpar/pipeline/plan.h"
#include "vitpar/train/feed.h"
#include "vitpar/train/report.h"
#include "vitpar/train/task.h"

namespace vitpar::train {

// One rank's part of the run that the settings describe. Every rank makes the same calls and gets
// the same records, but for their times.
class Trainer {
 public:
  Trainer(const config::Settings& settings, const dist::World& world);

  // The next update.
  StepRecord step();

  // Evaluates the first `--eval-iters` global batches of the split, or all of it if that is less.
  // Each sample counts once, however the ranks divide them.
  EvalRecord evaluate(data::Split split);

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
  int data_workers() const;

  config::Settings settings_;
  config::Resolved resolved_;
  dist::Mesh mesh_;
  std::unique_ptr<Task> task_;
  optim::AdamW optimizer_;
  optim::LrSchedule schedule_;
  pipeline::Plan plan_;
  Feed feed_;
  data::Ahead<int64_t> target_counts_;  // by iteration
  int64_t iteration_ = 0;
  int64_t updates_ = 0;  // the iterations that were not skipped; the learning rate follows these
};

}  // namespace vitpar::train
