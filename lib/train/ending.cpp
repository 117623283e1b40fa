#include "ending.h"

#include <algorithm>
#include <iostream>

#include "../checkpoint/manifest.h"
#include "stop_signals.h"
#include "texts.h"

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
  NumberedTexts own;
  if (const int number = own_signal(); number != 0) {
    own[precedence(number)] = std::to_string(number);
  }
  if (has_failed()) {
    own[0] = failure_;
  }
  auto all = share_texts(ranks, own);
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
             ? concat(". The run is saved after iteration ", iteration, ", in ", path.string())
             : ". This job has made no update, so it has saved nothing";
}

std::string how_to_resume(const Trainer& trainer) {
  const config::Settings& s = trainer.settings();
  if (!s.save || s.skip_train) {
    return "";
  }
  return concat("; --load ", *s.save, " --save ", *s.save, s.finetune ? " without --finetune" : "",
                " resumes it");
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
    return concat("the evaluation was stopped by ", cause, " before its end");
  }
  return concat("stopped after iteration ", iteration, " of ", last,
                iteration < last ? "" : ", in the last evaluation,", " by ", cause,
                what_is_kept(trainer), how_to_resume(trainer));
}

void require_an_update(const Trainer& trainer) {
  const config::Settings& s = trainer.settings();
  if (s.skip_train || trainer.progress().updated_samples > 0) {
    return;
  }
  const std::string scale = s.loss_scale ? "--loss-scale" : "--initial-loss-scale";
  throw optim::NotFinite(concat("all ", trainer.progress().iteration,
                                " iterations were skipped, so nothing was trained",
                                s.fp16 ? "; start a new run with --bf16 or a lower " + scale : ""));
}

}  // namespace vitpar::train
