#pragma once

// The members of a trainer, which its set-up, its step and its evaluation share.

#include "runner.h"
#include "vitpar/dist/generator.h"
#include "vitpar/nn/routers.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {

struct Trainer::State {
  State(const Recipe& recipe, const Start& start, const dist::World& world,
        const TrainerOptions& given);

  // These two run the next iteration, with and without an update.
  std::pair<optim::StepResult, Metrics> update(bool wants_to_stop);
  optim::StepResult pass_over(bool wants_to_stop) const;
  at::Tensor own_tallies(bool wants_to_stop) const;

  // Runs some of the split's samples forward. It fills `predictions` if that is given.
  EvalRecord run_forward(Split split, Span chosen, at::Tensor* predictions = nullptr);

  Span batch_of(int64_t iteration) const { return run.batches.schedule.batch_of(iteration); }
  // Returns how many of the feed's microbatches come before the iteration's.
  int64_t microbatches_before(int64_t iteration) const;
  // Returns this rank's microbatch `index` of these global samples; empty if the rank has run out.
  Span microbatch_of(Span samples, int64_t index) const;
  Feed::Options train_feed(int64_t iterations, const BadSamples& left_out = {}) const;
  void note_left_out(Split split, const BadSamples& samples);
  bool is_asked_to_stop() const { return options.wants_to_stop && options.wants_to_stop(); }
  void check_generator() const;

  TrainerOptions options;
  std::optional<checkpoint::Saver> saver;
  std::string mappings_before = MappedFiles::list();
  Setup setup;
  std::shared_ptr<MappedFiles> files = std::make_shared<MappedFiles>(mappings_before);
  RunOptions run;
  dist::Mesh mesh;
  dist::GeneratorState generator;  // from before the task was built
  nn::Inventory inventory;
  nn::Stages stages;
  std::shared_ptr<Task> task;
  nn::Routers routers{*task, mesh};
  optim::Optimizer optimizer;
  Reader reader;
  Runner runner;
  pipeline::Plan plan;
  std::optional<c10::Stream> uploads = upload_stream(mesh.device());
  int workers;
  Feed feed;
  data::Ahead<Readable<int64_t>> target_counts;  // by iteration
  checkpoint::Info progress = setup.info;
  double flops_per_sample = nn::Costs(inventory).training_flops();
  int64_t saved_iteration = -1;
  bool is_updating = false;
  std::vector<std::string> notes;
};

}  // namespace vitpar::train
