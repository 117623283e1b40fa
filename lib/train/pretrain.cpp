#include "vitpar/train/pretrain.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "../data/files.h"
#include "describe.h"

namespace vitpar::train {
namespace {

using data::Split;

// One rank's training loop. Only rank 0 has a reporter.
class Loop {
 public:
  Loop(const config::Settings& settings, const dist::World& world, const PretrainOptions& options)
      : options_(options), trainer_(settings, world) {
    const auto& resolved = trainer_.resolved();
    const std::string description = describe_run(trainer_);
    if (settings.skip_train) {
      last_ = iteration();
    } else if (settings.exit_interval) {
      last_ = std::min(last_, round_up(iteration() + 1, *settings.exit_interval));
    }
    if (world.rank() > 0) {
      return;
    }
    if (settings.predictions_file) {
      open_predictions(*settings.predictions_file);
    }
    reporter_.emplace(ReporterOptions{
        .total_iterations = last_,
        .resumed_iteration = trainer_.start().resumes ? std::optional(iteration()) : std::nullopt,
        .global_batch_size = resolved.global_batch_size,
        .log_interval = settings.log_interval,
        .log_throughput = settings.log_throughput,
        .metrics_file = settings.metrics_file.value_or(""),
        .terminal = stdout_is_terminal(),
        .show_samples = settings.program == config::Program::vit});
    for (const auto* lines : {&options.notes, &resolved.notes}) {
      for (const auto& line : *lines) {
        note(line);
      }
    }
    note(description);
    if (trainer_.mesh().pipeline().size() > 1) {
      note(describe_pipeline(trainer_) + " from FLOPs");
    }
  }

  void run() {
    const bool was_finished =
        trainer_.saver() != nullptr && iteration() >= last_ && exists(marker());
    trainer_.mesh().world().barrier();
    if (was_finished) {
      note("the run is complete already");
      return;
    }
    if (reporter_ && trainer_.saver() != nullptr) {
      remove(marker());
    }
    if (options_.on_start) {
      options_.on_start();
    }
    save_if_due();
    bool stopped = false;
    while (iteration() < last_ && !stopped) {
      stopped = step();
    }

    const bool finished = settings_.skip_train || iteration() >= trainer_.resolved().train_iters;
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
      note(concat("stopped after iteration ", iteration(), " of ", trainer_.resolved().train_iters,
                  trainer_.saver() != nullptr ? "" : "; without --save, nothing is kept"));
    }
  }

 private:
  int64_t iteration() const { return trainer_.progress().iteration; }
  std::filesystem::path marker() const {
    return std::filesystem::path(settings_.save.value_or("")) / "finished";
  }

  void note(const std::string& text) {
    if (reporter_) {
      reporter_->note(text);
    }
  }

  // Returns whether the job has agreed to stop.
  bool step() {
    const std::chrono::duration<double, std::ratio<60>> minutes =
        std::chrono::steady_clock::now() - options_.started;
    const auto record =
        trainer_.step((options_.wants_to_stop && options_.wants_to_stop()) ||
                      minutes.count() >= settings_.exit_duration_in_mins.value_or(INFINITY));
    if (reporter_) {
      reporter_->step(record);
    }
    if (record.skipped) {
      note(fmt::format(
          "iteration {} overflowed at the loss scale {:g} and was skipped; the scale is now {:g}",
          iteration(), record.loss_scale, trainer_.optimizer().loss_scale()));
    }
    if (record.replanned) {
      note(describe_pipeline(trainer_) + " from measured times");
    }
    if (iteration() % settings_.eval_interval == 0 &&
        iteration() < trainer_.resolved().train_iters) {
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
        write_predictions(split, trainer_.predict(split));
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

  void open_predictions(const std::filesystem::path& path) {
    require(trainer_.task().size(Split::valid) > 0,
            "--predictions-file needs valid or test images");
    try {
      require(!exists(path) || is_regular_file(path), "it is not a regular file");
      create_directories(absolute(path).parent_path());
      predictions_.emplace(path);
    } catch (const std::exception& cause) {
      throw InputError(concat("--predictions-file ", path.string(), ": ", cause.what()));
    }
  }

  // In the order of the set.
  void write_predictions(Split split, const at::Tensor& guesses) {
    const data::ImageData& images = *trainer_.task().images();
    const auto& names = settings_.skip_train ? trainer_.start().checkpoint->info().class_names
                                             : images.class_names();
    std::vector<std::string> lines(predictions_ ? guesses.size(0) : 0);
    for (int64_t sample = 0; sample < std::ssize(lines); ++sample) {
      const auto best = guesses[sample][0].item<int64_t>();
      nlohmann::ordered_json row{{"split", data::name_of(split)},
                                 {"image", images.locate(split, sample)},
                                 {"prediction", best},
                                 {"probability", guesses[sample][1].item<double>()}};
      if (best < std::ssize(names)) {
        row["class"] = names[best];
      }
      if (images.label(split, sample) >= 0) {
        row["label"] = images.label(split, sample);
      }
      lines[images.item_of(split, sample)] =
          row.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
    }
    for (const std::string& line : lines) {
      predictions_->write(line);
    }
  }

  const PretrainOptions& options_;
  Trainer trainer_;
  const config::Settings& settings_ = trainer_.settings();
  int64_t last_ = trainer_.resolved().train_iters;  // of this job
  std::optional<Reporter> reporter_;
  std::optional<data::OutputFile> predictions_;
};

}  // namespace

void pretrain(const config::Settings& settings, const dist::World& world,
              const PretrainOptions& options) {
  Loop(settings, world, options).run();
}

}  // namespace vitpar::train
