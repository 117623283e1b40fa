#pragma once

#include <cstdint>
#include <memory>

#include "vitpar/config/resolve.h"
#include "vitpar/dist/mesh.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"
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

 private:
  // Runs this rank's share of the samples, a microbatch at a time, and hands `use` each result.
  void for_each_microbatch(data::Split split, Span samples,
                           c10::function_ref<void(const Sums&)> use);

  config::Settings settings_;
  config::Resolved resolved_;
  dist::Mesh mesh_;
  std::unique_ptr<Task> task_;
  optim::AdamW optimizer_;
  optim::LrSchedule schedule_;
  int64_t iteration_ = 0;
};

}  // namespace vitpar::train
