#pragma once

// How a run ends before its last iteration.

#include <functional>
#include <string>

#include "vitpar/train/pretrain.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {

// What asks a run to end early from outside its arithmetic: a signal, the caller, or output that
// cannot be written. One rank may be alone in knowing it, so it only asks the others to stop.
class Ending {
 public:
  struct Cause {
    int signal = 0;
    std::string failure;  // of the output
  };

  explicit Ending(const PretrainOptions& options) : options_(options) {}

  // Runs `write`. If it throws, the run is to end with that error once it has been saved.
  void try_output(const std::function<void()>& write);
  // Whether that was a file's fault, and not standard output's.
  bool has_broken_file() const { return has_broken_file_; }

  // On this rank.
  bool is_asked() const;
  // For the whole job. Every rank calls it.
  Cause agree(const dist::Group& ranks) const;

 private:
  bool has_failed() const { return !failure_.empty(); }
  int own_signal() const { return options_.stop_signal ? options_.stop_signal() : 0; }

  const PretrainOptions& options_;
  std::string failure_;
  bool has_broken_file_ = false;
};

// These two follow an ending's cause, once the saves have appeared. Each starts with its
// punctuation.
std::string what_is_kept(const Trainer& trainer);
std::string how_to_resume(const Trainer& trainer);

// The line of a job that has stopped early without an error. `was_asked` is `Ending::is_asked`.
std::string describe_stop(const Trainer& trainer, int signal, bool was_asked);

// Returns the sentences that follow a step which was not finite.
std::string how_to_skip(Trainer& trainer);

// Throws at the end of a run that has skipped all its iterations, and so must not count as
// finished.
void require_an_update(const Trainer& trainer);

}  // namespace vitpar::train
