// Agrees on why a job ends early, and words what the user is told of that.

#include "ending.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iostream>

#include "checkpoint/manifest.h"
#include "dist/texts.h"
#include "process/stop_signals.h"

namespace vitpar::train {

void Ending::try_output(const std::function<void()>& write) {
  try {
    errno = 0;
    write();
    if (!std::cout && !has_failed()) {
      failure_ = "cannot write to standard output" +
                 (errno == 0 ? "" : ": " + std::generic_category().message(errno));
    }
  } catch (const dist::CommunicationError&) {
    throw;
  } catch (const std::exception& cause) {
    failure_ = has_failed() ? failure_ : cause.what();
    has_broken_file_ = has_broken_file_ || std::cout.good();
  }
}

bool Ending::is_asked() const {
  return has_failed() || own_signal() != 0 || (options_.wants_to_stop && options_.wants_to_stop());
}

Ending::Cause Ending::agree(const dist::Group& ranks) const {
  // The signals take the numbers below 0, in their order of precedence.
  const auto precedence = [](int number) {
    return std::ranges::find(kStopSignals, number) - kStopSignals.end() - 1;
  };
  dist::NumberedTexts own;
  if (const int number = own_signal(); number != 0) {
    own[precedence(number)] = std::to_string(number);
  }
  if (has_failed()) {
    own[0] = failure_;
  }
  auto all = dist::share_texts(ranks, own);
  Cause cause{.signal =
                  !all.empty() && all.begin()->first < 0 ? std::stoi(all.begin()->second) : 0};
  // These take a terminal or a pipe's reader with them, so a failed write is only their symptom.
  const bool is_symptom =
      cause.signal == SIGINT || cause.signal == SIGHUP || cause.signal == SIGPIPE;
  cause.failure = is_symptom ? "" : all[0];
  return cause;
}

std::string what_is_kept(const Trainer& trainer) {
  const config::Settings& s = trainer.settings();
  const int64_t iteration = trainer.progress().iteration;
  if (s.skip_train) {
    return "";
  }
  if (!s.save) {
    return ". Without --save, nothing is kept";
  }
  const auto path = std::filesystem::path(*s.save) / checkpoint::folder_name(iteration);
  return trainer.is_saved()
             ? fmt::format(". The run is saved after iteration {}, in {}", iteration, path.string())
             : ". This job has made no update, so it has saved nothing";
}

std::string how_to_resume(const Trainer& trainer) {
  const config::Settings& s = trainer.settings();
  if (!s.save || s.skip_train) {
    return "";
  }
  return fmt::format("; --load {} --save {}{} resumes it", *s.save, *s.save,
                     s.finetune ? " without --finetune" : "");
}

std::string describe_stop(const Trainer& trainer, int signal, bool was_asked) {
  const config::Settings& s = trainer.settings();
  const int64_t iteration = trainer.progress().iteration;
  const int64_t last = trainer.resolved().train_iters;
  std::string cause = "a request";
  if (signal != 0) {
    cause = name_of_stop_signal(signal);
  } else if (!was_asked && s.exit_interval && iteration % *s.exit_interval == 0) {
    cause = "--exit-interval";
  } else if (!was_asked && s.exit_duration_in_mins) {
    cause = "--exit-duration-in-mins";
  }
  if (s.skip_train) {
    return fmt::format("the evaluation was stopped by {} before its end", cause);
  }
  return fmt::format("stopped after iteration {} of {}{} by {}{}{}", iteration, last,
                     iteration < last ? "" : ", in the last evaluation,", cause,
                     what_is_kept(trainer), how_to_resume(trainer));
}

std::string how_to_skip(Trainer& trainer) {
  const int64_t done = trainer.progress().iteration;
  const Span samples = trainer.batch_of(done);
  const config::Settings& s = trainer.settings();
  auto skipped = s.iterations_to_skip;
  skipped.push_back(done + 1);
  // Before the first update there is no checkpoint to take the flags from.
  const bool has_folder = trainer.saver() != nullptr &&
                          (trainer.is_saved() || done > trainer.setup().start.progress.iteration);
  return fmt::format(
      "It has the samples {} to {}{}. To pass over them, add --iterations-to-skip {}",
      samples.begin, samples.end - 1,
      s.schema ? ""
               : fmt::format(", which `vitpar inspect {} --iteration {}` lists",
                             has_folder ? *s.save : "FLAG...", done + 1),
      fmt::join(skipped, " "));
}

void require_an_update(const Trainer& trainer) {
  const config::Settings& s = trainer.settings();
  if (s.skip_train || trainer.progress().updated_samples > 0) {
    return;
  }
  const std::string scale = s.loss_scale ? "--loss-scale" : "--initial-loss-scale";
  throw optim::NotFinite(fmt::format(
      "all {} iterations were skipped, so nothing was trained{}", trainer.progress().iteration,
      s.fp16 ? "; start a new run with --bf16 or a lower " + scale : ""));
}

}  // namespace vitpar::train
