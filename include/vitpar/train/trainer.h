#pragma once

// One rank's part of a run, a step at a time. `train::main` puts the loop around it.

#include <functional>
#include <memory>

#include "vitpar/estimate/search.h"
#include "vitpar/log/records.h"
#include "vitpar/pipeline/plan.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

struct TrainerOptions {
  // As in `optim::OptimizerOptions`. Steps, evaluation, saving and the model's forward stay right.
  // To read the model's parameters directly, keep a `dist::WholeWeights` meanwhile.
  bool overlap_weight_gather = false;
  // The ranks that share this machine's cores. 0 stands for one rank for each visible GPU.
  int ranks_per_node = 0;
  // These are asked late in each step, for `StepRecord::stop` and `StepRecord::save`. An evaluation
  // also asks the first now and then.
  std::function<bool()> wants_to_stop, wants_to_save;
  // Whether to throw if the task draws from LibTorch's generator while it is built or in its first
  // step. Set it only if no other thread of the process uses that generator.
  bool refuses_generator = false;
  // Is told what --auto-layout has chosen, before the model is built.
  std::function<void(const Flags&)> on_layout;
};

// Every rank throws the next two at once, as it does `optim::NotFinite`. The run can still be
// saved.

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

// Trains a recipe's task under the layout that the settings describe. Every rank makes the same
// calls and gets the same records, apart from their times.
class Trainer {
 public:
  // Loads what the settings name, and claims their --save. Throws if the ranks differ in their
  // settings, build or data.
  Trainer(const Recipe& recipe, const config::Settings& settings, const dist::World& world,
          const TrainerOptions& options = {});
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  // Makes the next update. If any rank wants to stop after it, every rank's record says so.
  StepRecord step(bool wants_to_stop = false);

  // Evaluates the first --eval-iters global batches of the split, or all of it if that is less.
  // Each sample counts once, however the ranks divide them. With no target, the loss is NaN.
  EvalRecord evaluate(Split split);
  // Returns the `Loss::predictions` of the whole split, in the order of its samples, as fp64
  // [samples, width], on the host of every rank. A sample that was left out has NaN.
  // Predictions for tokens come as [samples, tokens, width], in fp32 unless the run is in fp64.
  at::Tensor predict(Split split);
  // Does the same for some of the split's samples.
  at::Tensor predict(Split split, Span samples);

  // Starts to save the run as it stands, unless that has been saved. It needs --save.
  void save(bool by_clock = false);
  bool is_saved() const;
  // Returns false only after an exception in the middle of an update.
  bool is_whole() const;
  checkpoint::Saver* saver();  // null without --save

  // Returns a line for each sample that has been left out since the last call.
  std::vector<std::string> take_notes();

  const Setup& setup() const;
  const config::Settings& settings() const { return setup().settings; }
  const config::Resolved& resolved() const { return setup().start.resolved; }
  const Dataset& dataset() const { return *setup().dataset; }
  const RunOptions& run() const;
  // Returns the counters, as the next checkpoint would hold them.
  const checkpoint::Info& progress() const;
  // Returns the global samples of an iteration, counted from 0.
  Span batch_of(int64_t iteration) const;

  const dist::Mesh& mesh() const;
  Task& task();
  const nn::Inventory& inventory() const;
  Estimate estimate() const;
  optim::Optimizer& optimizer();
  const pipeline::Plan& plan() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vitpar::train
