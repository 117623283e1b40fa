#include "vitpar/train/pretrain.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "../data/files.h"
#include "agreement.h"
#include "describe.h"
#include "monitor.h"
#include "predictions.h"
#include "results.h"
#include "vitpar/dist/device.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::train {
namespace {

using data::Split;

// One rank's training loop.
class Loop {
 public:
  Loop(const config::Settings& settings, const dist::World& world, const PretrainOptions& options)
      : options_(options),
        monitor_(settings, world),
        trainer_(settings, monitor_.world(),
                 {.overlap_weight_gather = true, .ranks_per_node = options.ranks_per_node}) {
    const auto& resolved = trainer_.resolved();
    if (world.rank() > 0) {
      return;
    }
    if (settings.predictions_file) {
      predictions_.emplace(*settings.predictions_file, trainer_);
    }
    if (settings.benchmark || settings.results_file) {
      results_.emplace(settings_, resolved, needs_, world.device());
    }
    reporter_.emplace(ReporterOptions{
        .total_iterations = last_,
        .run = trainer_.progress().run,
        .resumed_iteration = trainer_.start().resumes ? std::optional(iteration()) : std::nullopt,
        .resumed_run = trainer_.start().progress.run,
        .only_adds = settings.skip_train,
        .global_batch_size = resolved.global_batch_size,
        .log_interval = settings.log_interval,
        .log_throughput = settings.log_throughput,
        .metrics_file = settings.metrics_file.value_or(""),
        .tensorboard_dir = settings.tensorboard_dir.value_or(""),
        .terminal = stdout_is_terminal(),
        .show_samples = settings.program == config::Program::vit});
    for (const auto* lines : {&options.notes, &resolved.notes}) {
      for (const auto& line : *lines) {
        note(line);
      }
    }
    introduce();
  }

  void run() {
    const bool was_finished = trainer_.saver() != nullptr && iteration() >= last_ &&
                              exists(marker()) && !settings_.predictions_file;
    trainer_.mesh().world().barrier();
    if (was_finished) {
      note("the run is complete already");
      return;
    }
    if (reporter_ && trainer_.saver() != nullptr) {
      remove(marker());
      data::write_file(marker().replace_filename("settings.yaml"), config::to_yaml(settings_));
    }
    if (options_.on_start) {
      options_.on_start();
    }
    save_if_due();
    bool stopped = false;
    while (iteration() < last_ && !stopped) {
      stopped = step();
    }

    note(monitor_.finish());
    if (results_) {
      note(results_->finish());
    }

    const bool finished = iteration() >= last_;
    if (trainer_.saver() != nullptr) {
      trainer_.save();
    }
    if (finished) {
      finish();
    }
    if (options_.on_end) {
      options_.on_end();
    }
    if (trainer_.saver() != nullptr) {
      report_saves(trainer_.saver()->wait());
      if (reporter_ && finished) {
        data::write_file(marker(), concat(iteration(), "\n"));
      }
    }
    if (!finished) {
      note(concat("stopped after iteration ", iteration(), " of ", last_,
                  trainer_.saver() != nullptr ? "" : "; without --save, nothing is kept"));
    }
  }

 private:
  int64_t iteration() const { return trainer_.progress().iteration; }
  std::filesystem::path marker() const {
    return std::filesystem::path(settings_.save.value_or("")) / "finished";
  }

  void note(const std::string& text) {
    if (reporter_ && !text.empty()) {
      reporter_->note(text);
    }
  }

  void introduce() {
    const auto& resolved = trainer_.resolved();
    const auto& world = trainer_.mesh().world();
    const int64_t samples = trainer_.task().epoch_size(Split::train);
    note(
        describe_run(settings_, resolved, needs_, samples,
                     concat(" on ", c10::DeviceTypeName(world.device().type(), /*lower_case=*/true),
                            world.size() > 1 ? " over " + world.backend() : "",
                            ", threads per rank: ", at::get_num_threads())));
    if (const Start& start = trainer_.start(); start.resumes) {
      note(concat("resuming from ", start.checkpoint->path().string(), " after iteration ",
                  iteration()));
    } else if (start.checkpoint) {
      note(concat("starting from the weights of ", start.checkpoint->path().string(),
                  needs_new_head(start, trainer_.progress()) ? ", with a new head" : ""));
    }
    if (trainer_.mesh().pipeline().size() > 1) {
      note(describe_pipeline(resolved, needs_, needs_.idle_share) + " from FLOPs");
    }
    if (settings_.skip_train) {
      introduce_evaluation();
      return;
    }
    note(fmt::format("{:.3g} FLOPs per iteration, and about {} of tensors per rank", needs_.flops,
                     in_bytes(needs_.most_memory().total())));
    if (settings_.log_flops) {
      note(describe_modules(settings_, resolved, needs_));
    }
    if (trainer_.task().images() != nullptr && settings_.eval_iters != 0 &&
        trainer_.task().size(Split::valid) == 0) {
      note("the data have no part named valid, val or test, so there is no evaluation");
    }
    const int sharing = world.device().is_cpu() ? std::max(options_.ranks_per_node, 1) : 1;
    const auto bytes = static_cast<double>(dist::device_info(world.device()).memory_bytes);
    for (const auto& line :
         advise(settings_, resolved, needs_, {options_.ranks_per_node, bytes / sharing, samples})) {
      note(line);
    }
  }

  void introduce_evaluation() {
    const config::Settings& s = settings_;
    const Task& task = trainer_.task();
    const auto& classes = trainer_.progress().class_names;
    if (!classes.empty() && classes != trainer_.start().checkpoint->info().class_names) {
      note("the model's classes have other names, so the folders stand for them in their order");
    }
    const int64_t size = task.size(Split::valid);
    if (task.images() == nullptr && !s.data_path.empty()) {
      note(fmt::format("evaluating on the shares that --split {} holds out of {}", s.split,
                       fmt::join(s.data_path, " ")));
    } else if (task.images() != nullptr && !s.data_path.empty() && size > 0) {
      const int64_t labelled = task.count_targets(Split::valid, {0, size});
      note(concat(s.data_path[0], " has ", size, " valid images",
                  labelled == size ? ""
                                   : concat("; only the ", labelled,
                                            " in a folder with a class's name are scored")));
    }
  }

  bool wants_to_stop_after_step() const {
    const std::chrono::duration<double, std::ratio<60>> minutes =
        std::chrono::steady_clock::now() - options_.started;
    return (options_.wants_to_stop && options_.wants_to_stop()) ||
           (settings_.exit_interval && (iteration() + 1) % *settings_.exit_interval == 0) ||
           minutes.count() >= settings_.exit_duration_in_mins.value_or(INFINITY);
  }

  // Returns whether the job has agreed to stop.
  bool step() {
    monitor_.before_step(iteration());
    const auto record = trainer_.step(wants_to_stop_after_step());
    if (reporter_) {
      reporter_->step(record);
    }
    if (results_) {
      results_->add(record);
    }
    note(monitor_.after_step(iteration(), iteration() == last_ || record.stop));
    if (record.skipped) {
      note(fmt::format(
          "iteration {} overflowed at the loss scale {:g} and was skipped; the scale is now {:g}",
          iteration(), record.loss_scale, trainer_.optimizer().loss_scale()));
    }
    if (record.replanned) {
      const auto& plan = trainer_.plan();
      const double idle = simulate(plan.schedule(), plan.request().costs).idle_share;
      note(describe_pipeline(trainer_.resolved(), needs_, idle) + " from measured times");
    }
    if (iteration() % settings_.eval_interval == 0 && iteration() < last_) {
      evaluate(Split::valid);
    }
    save_if_due();
    return record.stop;
  }

  void save_if_due() {
    if (trainer_.saver() == nullptr) {
      return;
    }
    const auto interval = settings_.save_interval;
    if ((interval && iteration() % *interval == 0 &&
         iteration() > trainer_.start().progress.iteration) ||
        std::ranges::count(settings_.extra_save_iters, iteration()) > 0) {
      trainer_.save();
    }
    report_saves(trainer_.saver()->poll());
  }

  void report_saves(const std::vector<std::filesystem::path>& paths) {
    for (const auto& path : paths) {
      note("saved " + path.string());
    }
  }

  void evaluate(Split split) {
    const Task& task = trainer_.task();
    const bool has_targets =
        task.size(split) > 0 &&
        (task.images() == nullptr || task.count_targets(split, {0, task.size(split)}) > 0);
    if (settings_.eval_iters != 0 && has_targets) {
      const auto record = trainer_.evaluate(split);
      if (reporter_) {
        reporter_->evaluation(record);
      }
    }
  }

  void finish() {
    for (const Split split : {Split::valid, Split::test}) {
      evaluate(split);
      if (settings_.predictions_file && trainer_.task().size(split) > 0) {
        const auto guesses = trainer_.predict(split);
        if (predictions_) {
          predictions_->write(split, guesses);
        }
      }
    }
    if (predictions_) {
      predictions_->commit();
      note("wrote " + settings_.predictions_file.value_or(""));
    }
    if (const auto text = trainer_.task().showcase(); !text.empty()) {
      note(text);
    }
  }

  // The size of the buckets depends on the back end, which the settings may leave open.
  config::Settings settings_with_backend() const {
    auto settings = settings_;
    settings.distributed_backend = trainer_.mesh().world().backend();
    return settings;
  }

  const PretrainOptions& options_;
  Monitor monitor_;
  Trainer trainer_;
  const config::Settings& settings_ = trainer_.settings();
  Estimate needs_ =
      estimate(settings_with_backend(), trainer_.resolved(), &trainer_.plan().schedule());
  int64_t last_ = settings_.skip_train ? iteration() : trainer_.resolved().train_iters;
  // On rank 0 only.
  std::optional<Reporter> reporter_;
  std::optional<Results> results_;
  std::optional<Predictions> predictions_;
};

}  // namespace

void pretrain(const config::Settings& settings, const dist::World& world,
              const PretrainOptions& options) {
  PretrainOptions noted = options;
  noted.notes.push_back(agreed_kernels(settings, world));
  Loop(settings, world, noted).run();
}

}  // namespace vitpar::train
