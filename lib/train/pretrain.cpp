// The training loop: when to step, evaluate, save and stop, and what to report.

#include "vitpar/train/pretrain.h"

#include <fmt/format.h>

#include "agreement.h"
#include "dist/texts.h"
#include "ending.h"
#include "estimate/describe.h"
#include "introduction.h"
#include "log/monitor.h"
#include "results.h"
#include "run_folder.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::train {
namespace {

// One rank's training loop.
class Loop {
 public:
  Loop(const Recipe& recipe, const config::Settings& settings, const dist::World& world,
       const PretrainOptions& options)
      : options_(options),
        ending_(options),
        monitor_(settings, world),
        trainer_(recipe, settings, monitor_.world(),
                 {.overlap_weight_gather = true,
                  .ranks_per_node = options.ranks_per_node,
                  .wants_to_stop = [this] { return wants_to_stop(); },
                  .wants_to_save = [this] { return is_clock_due(); },
                  .refuses_generator = options.refuses_generator,
                  .on_layout = options.on_layout}),
        epilogue_(recipe.epilogue ? recipe.epilogue(trainer_) : nullptr) {
    const auto& resolved = trainer_.resolved();
    const std::filesystem::path picture_dir = settings.picture_dir.value_or(
        saves() ? std::filesystem::path(*settings.save) / "pictures" : "");
    // Only rank 0's folders count.
    if (recipe.pictures &&
        !dist::broadcast_text(trainer_.mesh().world(),
                              picture_dir.string() + settings.tensorboard_dir.value_or(""), 0)
             .empty()) {
      draw_ = recipe.pictures;
    }
    if (world.rank() > 0) {
      return;
    }
    if (saves()) {
      folder_.refuse_foreign_marker();
    }
    if (settings.benchmark || settings.results_file) {
      results_.emplace(settings_, resolved, needs_, world.device());
    }
    reporter_.emplace(ReporterOptions{
        .total_iterations = last_,
        .run = trainer_.progress().run,
        .resumed_iteration =
            trainer_.setup().start.resumes ? std::optional(iteration()) : std::nullopt,
        .resumed_run = trainer_.setup().start.progress.run,
        .only_adds = settings.skip_train,
        .global_batch_size = resolved.global_batch_size,
        .log_interval = settings.log_interval,
        .log_throughput = settings.log_throughput,
        .metrics_file = settings.metrics_file.value_or(""),
        .tensorboard_dir = settings.tensorboard_dir.value_or(""),
        .terminal = stdout_is_terminal(),
        .is_language_model = trainer_.task().options().is_language_model,
        .total_samples = resolved.batches.samples_before(last_),
        .loss_name = trainer_.task().options().loss_name,
        .picture_dir = picture_dir});
    note_all(options.notes);
    note_all(resolved.notes);
    note_all(introduce_job(recipe.name, trainer_, needs_, options.ranks_per_node));
  }

  PretrainResult run() {
    const bool was_finished =
        saves() && iteration() >= last_ && folder_.is_finished() && !epilogue_;
    trainer_.mesh().world().barrier();
    if (was_finished) {
      note("the run is complete already");
      return {.finished = true};
    }
    if (reporter_ && saves()) {
      note(folder_.begin(settings_));
    }
    if (options_.on_start) {
      options_.on_start();
    }
    const bool finished = train_or_rescue();
    wait_for_saves();
    const Ending::Cause cause = ending_.agree(trainer_.mesh().world());
    if (!cause.failure.empty()) {
      throw Error(
          fmt::format("{}{}{}", cause.failure, what_is_kept(trainer_), how_to_resume(trainer_)));
    }
    if (finished) {
      if (reporter_ && saves()) {
        folder_.finish(iteration());
      }
    } else if (reporter_) {
      tell_of_stop(cause.signal);
    }
    return {finished, cause.signal};
  }

 private:
  int64_t iteration() const { return trainer_.progress().iteration; }
  bool saves() { return trainer_.saver() != nullptr; }

  void note(const std::string& text) {
    if (reporter_ && !text.empty()) {
      ending_.try_output([&] { reporter_->note(text); });
    }
  }

  void note_all(const std::vector<std::string>& lines) {
    for (const std::string& line : lines) {
      note(line);
    }
  }

  // After a failure, a file may end in half a row, and gets no more.
  void report(const std::function<void()>& write) {
    note_all(trainer_.take_notes());
    if (reporter_ && !ending_.has_broken_file()) {
      ending_.try_output(write);
    }
  }

  // The time limit spares the last evaluation, or a run might never get through it.
  bool wants_to_stop() const {
    const std::chrono::duration<double, std::ratio<60>> minutes =
        std::chrono::steady_clock::now() - options_.started;
    return ending_.is_asked() ||
           (iteration() < last_ &&
            minutes.count() >= settings_.exit_duration_in_mins.value_or(INFINITY));
  }

  bool is_clock_due() {
    const std::chrono::duration<double, std::ratio<60>> unsaved =
        std::chrono::steady_clock::now() - last_save_;
    return saves() && settings_.save_interval_mins > 0 &&
           unsaved.count() >= settings_.save_interval_mins;
  }

  StepRecord update() {
    try {
      const auto interval = settings_.exit_interval;
      return trainer_.step(interval && (iteration() + 1) % *interval == 0);
    } catch (const optim::NotFinite& cause) {
      throw optim::NotFinite(fmt::format("iteration {} is not finite: {}. {}", iteration() + 1,
                                         cause.what(), how_to_skip(trainer_)));
    }
  }

  // Returns whether the run has reached its end. Where it fails with its state whole, it saves.
  bool train_or_rescue() {
    try {
      return train();
    } catch (const Stopped&) {
      return false;  // in the last evaluation, which follows the last save
    } catch (const optim::NotFinite& cause) {
      throw Error(cause.what() + rescue());
    } catch (const BadData& cause) {
      throw InputError(cause.what() + rescue());
    } catch (const std::exception&) {
      // Other ranks would be in the middle of an operation, and could not save their parts.
      if (saves() && trainer_.mesh().world().size() == 1 && trainer_.is_whole()) {
        rescue();
      }
      throw;
    }
  }

  bool train() {
    save_if_due();
    for (bool stops = false; iteration() < last_ && !stops;) {
      stops = step();
    }
    note(monitor_.finish());
    if (results_) {
      ending_.try_output(
          [&] { note(results_->finish(trainer_.task().options().is_language_model)); });
    }
    if (saves()) {
      trainer_.save();
    }
    if (iteration() < last_) {
      return false;
    }
    require_an_update(trainer_);
    finish();
    return true;
  }

  // Returns whether the job has agreed to stop.
  bool step() {
    monitor_.before_step(iteration());
    const auto record = update();
    const bool is_last = iteration() == last_ || record.stop;
    const bool was_passed_over = std::ranges::count(settings_.iterations_to_skip, iteration()) > 0;
    report([&] { reporter_->step(record); });
    if (results_ && !was_passed_over) {
      results_->add(record);
    }
    ending_.try_output([&] { note(monitor_.after_step(iteration(), is_last)); });
    if (was_passed_over) {
      note(fmt::format("iteration {} was skipped, as --iterations-to-skip asks", iteration()));
    } else if (record.skipped) {
      note(fmt::format(
          "iteration {} overflowed at the loss scale {:g} and was skipped; the scale is now {:g}",
          iteration(), record.loss_scale, trainer_.optimizer().loss_scale()));
    }
    if (const int64_t next = trainer_.batch_of(iteration()).size();
        next != record.global_batch_size && !is_last) {
      note(fmt::format("the global batch is {} from iteration {} on", next, iteration() + 1));
    }
    if (record.replanned) {
      const auto& plan = trainer_.plan();
      const double idle = simulate(plan.schedule(), plan.request().costs).idle_share;
      note(describe_pipeline(trainer_.run().layout, needs_, idle) + " from measured times");
    }
    save_if_due(is_last, record.save);
    try {
      if (iteration() % settings_.eval_interval == 0 && iteration() < last_) {
        evaluate(Split::valid);
      }
    } catch (const Stopped&) {
      return true;
    }
    return record.stop;
  }

  void save_if_due(bool is_last = false, bool by_clock = false) {
    if (!saves()) {
      return;
    }
    const auto interval = settings_.save_interval;
    const bool is_asked = is_last ||
                          (interval && iteration() % *interval == 0 &&
                           iteration() > trainer_.setup().start.progress.iteration) ||
                          std::ranges::count(settings_.extra_save_iters, iteration()) > 0;
    if (is_last) {
      trainer_.saver()->stop_copying();
    }
    if (is_asked || by_clock) {
      trainer_.save(/*by_clock=*/!is_asked);
      last_save_ = std::chrono::steady_clock::now();
    }
    report_saves(trainer_.saver()->poll());
  }

  void report_saves(const std::vector<std::filesystem::path>& paths) {
    for (const auto& path : paths) {
      note("saved " + path.string());
    }
  }

  void wait_for_saves() {
    if (options_.on_end) {
      options_.on_end();
    }
    if (saves()) {
      report_saves(trainer_.saver()->wait());
    }
  }

  // Saves after a failure, and returns the sentence that says so.
  std::string rescue() {
    try {
      if (saves() && iteration() > trainer_.setup().start.progress.iteration) {
        trainer_.saver()->stop_pruning();
        trainer_.save();
      }
      wait_for_saves();
      return what_is_kept(trainer_);
    } catch (const std::exception& cause) {
      return fmt::format(". The run could not be saved: {}", cause.what());
    }
  }

  void tell_of_stop(int signal) {
    const std::string text = describe_stop(trainer_, signal, ending_.is_asked());
    note(text);
    if (!std::cout) {
      std::cerr << text + "\n";
    }
  }

  // Returns whether it has a score.
  bool evaluate(Split split) {
    if (settings_.eval_iters == 0 || trainer_.dataset().size(split) == 0 ||
        !trainer_.dataset().has_targets(split)) {
      return false;
    }
    const auto record = trainer_.evaluate(split);
    report([&] {
      if (record.targets > 0) {
        reporter_->evaluation(record);
      } else {
        note(fmt::format("the {} {} samples that were read have no target, so there is no score",
                         record.samples, record.part));
      }
    });
    if (iteration() == last_ && record.targets > 0 && !std::isfinite(record.loss)) {
      throw optim::NotFinite(
          fmt::format("the {} loss is not finite: the weights have diverged, or a sample has "
                      "values that are far too large",
                      record.part));
    }
    if (draw_ && record.targets > 0) {
      const auto pictures = draw_(trainer_, split);
      report([&] {
        for (const PictureRecord& picture : pictures) {
          reporter_->picture(iteration(), picture);
        }
      });
    }
    return record.targets > 0;
  }

  void finish() {
    const bool has_valid_score = evaluate(Split::valid);
    const bool has_test_score = evaluate(Split::test);
    if (epilogue_) {
      epilogue_->run(trainer_);
      report([&] { note(epilogue_->write()); });
    } else if (settings_.skip_train && !has_valid_score && !has_test_score) {
      throw BadData("--skip-train has nothing to evaluate: no held-out sample has a target");
    }
  }

  const PretrainOptions& options_;
  Ending ending_;
  Monitor monitor_;
  Trainer trainer_;
  const config::Settings& settings_ = trainer_.settings();
  RunFolder folder_{settings_.save.value_or("")};
  std::unique_ptr<Epilogue> epilogue_;
  decltype(Recipe::pictures) draw_;  // null if no picture is wanted
  Estimate needs_ = trainer_.estimate();
  std::chrono::steady_clock::time_point last_save_ =
      std::chrono::steady_clock::now();  // or the start
  int64_t last_ = settings_.skip_train ? iteration() : trainer_.resolved().train_iters;
  // On rank 0 only.
  std::optional<Reporter> reporter_;
  std::optional<Results> results_;
};

}  // namespace

PretrainResult pretrain(const Recipe& recipe, const config::Settings& settings,
                        const dist::World& world, const PretrainOptions& options) {
  PretrainOptions noted = options;
  noted.notes.push_back(agreed_kernels(settings, world));
  return Loop(recipe, settings, world, noted).run();
}

}  // namespace vitpar::train
