#pragma once

// What a ViT's --task asks of its head.

#include <cstdint>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// Returns whether the head predicts for each pixel, and not once for a sample.
inline bool predicts_pixels(const Settings& settings) {
  return settings.task == "dense" || settings.task == "segment";
}

// Returns whether the targets are floats in the data's units, and not classes or labels.
inline bool predicts_floats(const Settings& settings) {
  return settings.task == "regress" || settings.task == "dense";
}

// Returns how many values the head gives for a sample or a pixel, or 0 if there is no head.
inline int64_t head_outputs(const Settings& settings) {
  const auto& outputs = predicts_floats(settings) ? settings.num_targets : settings.num_classes;
  return settings.task == "mae" ? 0 : outputs.value_or(0);
}

}  // namespace vitpar::config
