#pragma once

// Where a run begins: afresh, from some weights, or where an earlier job of the same run stopped.

#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/resolve.h"

namespace vitpar::train {

struct Start {
  config::Settings settings;  // with what the checkpoint fills in
  config::Resolved resolved;  // with the lengths and the schedule of the whole run
  std::optional<checkpoint::Checkpoint> checkpoint;
  bool resumes = false;       // else only its weights are taken
  checkpoint::Info progress;  // the counters and the schedule to begin with
  config::Settings stored;    // the checkpoint's settings
  // Under --train-epochs, the run's length and its schedule wait for `set_epoch_size`.
  bool awaits_epoch_size = false;

  // Throws as `find_start` does, for what follows from the length. `set_up` calls it.
  void set_epoch_size(int64_t samples);

  // Takes the settings with their layout chosen, after --auto-layout.
  void set_layout(const config::Settings& chosen);

  // Throws one InputError for the ways in which the run contradicts its checkpoint, if there are
  // any.
  void refuse(const std::vector<std::string>& conflicts, const std::string& way_on) const;
};

// Reads --load or --pretrained-checkpoint and resolves the settings. Throws one InputError for all
// that conflict with the checkpoint.
Start find_start(const config::Settings& settings, int world_size);

// Does the first half of that: it opens the checkpoint and takes its settings and files, but
// resolves nothing, so the settings need not describe a whole run.
Start open_start(const config::Settings& settings);

// Returns nothing if the run does not save.
std::optional<checkpoint::SaverOptions> saver_options(const Start& start);

// Returns a checkpoint's settings as those of the program of `blank`. The data's relative paths
// start where the checkpoint's job started, if the data are there.
config::Settings stored_settings(const checkpoint::Info& info, const config::Settings& blank);

// Returns one spelling for all the paths that lead to a file or a folder.
std::filesystem::path place_of(const std::string& path);

}  // namespace vitpar::train
