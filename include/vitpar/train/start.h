#pragma once

#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/resolve.h"

namespace vitpar::train {

// Where a run begins: afresh, from some weights, or where an earlier job of the same run stopped.
struct Start {
  config::Settings settings;  // with what the checkpoint fills in
  config::Resolved resolved;  // with the lengths and the schedule of the whole run
  std::optional<checkpoint::Checkpoint> checkpoint;
  bool resumes = false;       // else only its weights are taken
  checkpoint::Info progress;  // the counters and the schedule to begin with
};

// Reads --load or --pretrained-checkpoint and resolves the settings. Throws one InputError for all
// that conflict with the checkpoint.
Start find_start(const config::Settings& settings, int world_size);

// Nothing if the run does not save.
std::optional<checkpoint::SaverOptions> saver_options(const Start& start);

// A checkpoint's settings. Its data's relative paths start where its job did, if the data are
// there.
config::Settings stored_settings(const checkpoint::Info& info);

}  // namespace vitpar::train
