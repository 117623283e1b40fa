#pragma once

// `vitpar predict`: runs a trained ViT over files of fields, and writes what it predicts.

#include <cstdint>
#include <functional>
#include <string>

#include "vitpar/config/settings.h"
#include "vitpar/dist/world.h"

namespace vitpar::tasks {

struct PredictOptions {
  int ranks_per_node = 0;               // as in `TrainerOptions`
  std::function<bool()> wants_to_stop;  // likewise; every rank then throws `train::Stopped`
  // These are called on rank 0. The second counts predictions, one for each record and lead.
  std::function<void(const std::string&)> note;
  std::function<void(int64_t done, int64_t total)> progress;
};

// Takes the settings of `config::Program::predict`. Every rank calls it, and rank 0 writes
// --output, which appears only when it is complete.
void predict_files(const config::Settings& settings, const dist::World& world,
                   const PredictOptions& options = {});

}  // namespace vitpar::tasks
