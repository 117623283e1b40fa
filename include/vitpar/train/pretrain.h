#pragma once

// The training loop, for a program that makes its own `World` and handles its own signals.

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "vitpar/dist/world.h"
#include "vitpar/estimate/search.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

struct PretrainOptions {
  std::vector<std::string> notes;  // to print first
  int ranks_per_node = 0;          // for advice, and to share the cores; 0 if unknown
  // Asked in each update and evaluation. If it holds on any rank, all finish that update or drop
  // that evaluation, and save and stop.
  std::function<bool()> wants_to_stop;
  std::function<int()> stop_signal;        // likewise; returns the number of a signal, or 0
  std::function<void()> on_start, on_end;  // before the first update, and after the last evaluation
  bool refuses_generator = false;          // as in `TrainerOptions`
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  std::function<void(const Flags&)> on_layout;  // as in `TrainerOptions`
};

// The same on every rank.
struct PretrainResult {
  bool finished = false;  // trained and evaluated to the end
  int signal = 0;         // that any rank's `stop_signal` gave
};

// Does the whole run on one rank of `world`: training, evaluation, checkpoints and, on rank 0, the
// output. After bad data, a step that is not finite or output that cannot be written, every rank
// saves the last good update and then throws.
PretrainResult pretrain(const Recipe& recipe, const config::Settings& settings,
                        const dist::World& world, const PretrainOptions& options = {});

}  // namespace vitpar::train
