#pragma once

// --verify-layout: compares a layout with one rank.

#include <string>

#include "vitpar/dist/world.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

struct Verdict {
  bool kept = false;      // whether all differences are within the promise
  std::string report;     // on rank 0
  std::string precision;  // of the last comparison, such as "bf16"
  // On rank 0: the largest of the differences, each divided by what the promise allows it, and
  // which of the last comparison's is the largest.
  double share_of_tolerance = 0;
  std::string worst;
};

// Returns the settings that `verify_layout` runs first: in fp64 and deterministic mode.
config::Settings exact_settings(config::Settings settings);

// Runs `--verify-layout` updates on rank 0 alone and then under the settings' layout, and compares
// losses, norms, the first gradients and the last weights. It does so in fp64 and, if that passes,
// in the settings' own precision, which runs the fused kernels. Every rank calls it.
Verdict verify_layout(const Recipe& recipe, const config::Settings& given,
                      const dist::World& world);

}  // namespace vitpar::train
