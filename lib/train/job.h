#pragma once

// The frame around a program that runs as a job of several ranks: a trainer or the self-test.

#include <functional>

#include "process/watch.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

// What a rank has once it has joined its job.
struct Rank {
  const config::Settings& settings;
  const dist::Job& job;
  const dist::World& world;
  Watch& watch;
  dist::Observer observer;         // the world's
  std::vector<std::string> notes;  // to print first
  bool is_launched_locally = false;
};

struct JobResult {
  std::string failure;   // of a check that has run to its end
  int fatal_signal = 0;  // by which the process is to end
};

// A job that has run out of memory.
struct Shortage {
  const config::Settings& settings;
  int ranks = 1;
  int local_ranks = 1;
  bool on_cpu = true;
  double bytes = 0;  // that each rank had at its start
};

struct JobProgram {
  std::function<config::Settings()> blank_settings;
  std::vector<std::string> subcommand;  // what comes before the flags on the command line
  // Runs before any rank starts. Returns true if that was all there is to do.
  std::function<bool(const config::Settings&)> prepare;
  std::function<JobResult(const Rank&)> run;
  // Returns a sentence on the layout that would fit, or an empty text if it knows of none.
  std::function<std::string(const Shortage&)> find_room;
};

// Parses the flags, starts the local ranks or joins the launcher's, and runs the program. Prints
// the job's one error, and returns the exit status.
int run_job(const JobProgram& program, const std::vector<std::string>& args);

// Returns nothing if the command line asks only for a text, which has then been printed.
std::optional<config::Settings> settings_to_run(const config::Settings& blank,
                                                const std::vector<std::string>& args);
std::string version_text();

}  // namespace vitpar::train
