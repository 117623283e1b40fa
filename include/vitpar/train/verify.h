#pragma once

#include <string>

#include "vitpar/config/settings.h"
#include "vitpar/dist/world.h"

namespace vitpar::train {

struct Verdict {
  bool kept = false;   // whether all differences are within the promise
  std::string report;  // on rank 0
};

// The settings that `verify_layout` runs: in fp64 and deterministic mode.
config::Settings exact_settings(config::Settings settings);

// Runs `--verify-layout` updates on rank 0 alone and then under the settings' layout, and compares
// losses, norms, the first gradients and the last weights. Every rank calls it.
Verdict verify_layout(const config::Settings& settings, const dist::World& world);

}  // namespace vitpar::train
