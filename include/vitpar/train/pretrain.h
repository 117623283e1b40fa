#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "vitpar/config/settings.h"
#include "vitpar/dist/world.h"

namespace vitpar::train {

struct PretrainOptions {
  std::vector<std::string> notes;  // to print first
  int ranks_per_node = 0;          // for advice, and to share the cores; 0 if unknown
  // Asked before each update. If it holds on any rank, all save and stop after that update.
  std::function<bool()> wants_to_stop;
  std::function<void()> on_start, on_end;  // before the first update, and after the last evaluation
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
};

// The whole run on one rank of `world`: training, evaluation, checkpoints and, on rank 0, the
// output.
void pretrain(const config::Settings& settings, const dist::World& world,
              const PretrainOptions& options = {});

}  // namespace vitpar::train
